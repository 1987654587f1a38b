/* SPDX-License-Identifier: GPL-2.0 */
/* A FUSE file system of one file, without a writeback cache, so the kernel keeps no ctime. */
#ifndef BUILD_ID_FUSE_H
#define BUILD_ID_FUSE_H

#include <stdbool.h>

/* Shared with the server. */
struct fuse_server {
	enum fuse_reads { READS_WORK, READS_STALL, READS_FAIL } reads;
	/* The server sets these. */
	bool reads_begun, reads_stalled;
	unsigned int last_reader_uid;
};

/* Every name in @directory is then a file with the content of @path, until the caller ends. */
struct fuse_server *fuse_serve(const char *path, const char *directory);

#endif
