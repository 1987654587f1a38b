/* SPDX-License-Identifier: GPL-2.0 */
/* Writing, mapping and evicting files. */
#ifndef BUILD_ID_FILES_H
#define BUILD_ID_FILES_H

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

/* The path of @name in the directory of the running program. */
char *installed(const char *name);

/* For files in /proc and /sys. Returns 0 or a negative errno. */
int try_write_text(const char *path, const char *value);
void write_text(const char *path, const char *value);
long read_number(const char *path);
bool file_has_text(const char *path, const char *needle);

void write_at(int fd, const void *data, size_t size, off_t offset);
void copy_to_fd(const char *from, int to);

/* Like cp: truncates an existing file, and keeps its inode. */
void copy_file(const char *from, const char *to);

/* Private, read-only and executable. Neither touches the mapping. */
char *map_fd(int fd, off_t offset, size_t size);
char *map_file(const char *path, off_t offset, size_t size);

/* A memfd with the content of @path. */
int memfd_copy(const char *path);

bool is_resident(const char *path, off_t offset);

/* Drops the file's pages, and makes sure that the first one went. */
void evict(const char *path);

/* Drops clean pages, and unused dentries and inodes, everywhere. */
void drop_all_caches(void);

#endif
