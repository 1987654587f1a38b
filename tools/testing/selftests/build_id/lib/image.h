/* SPDX-License-Identifier: GPL-2.0 */
/* Minimal ELF files with a chosen build ID, for tests that need many or change them. */
#ifndef BUILD_ID_IMAGE_H
#define BUILD_ID_IMAGE_H

#include <linux/elf.h>
#include <stdint.h>

#define ID_MAX 20
#define NT_GNU_BUILD_ID 3

/* Zero past @size, as in a stack frame. */
struct id {
	uint8_t bytes[64];
	unsigned int size;
};

/* A 20-byte ID. Those of different seeds differ throughout. */
struct id id_from_seed(uint64_t seed);
struct id id_from_hex(const char *hex);
char *hex(const void *bytes, unsigned int size);

struct id_note {
	struct elf64_note header;
	char name[4];
	uint8_t id[ID_MAX];
};

struct image {
	struct elf64_hdr header;
	struct elf64_phdr segment;
	struct id_note note;
};

struct image image_from_seed(uint64_t seed);

/* The size of the files below. Mapping more than that is fine, if it is not touched. */
#define IMAGE_FILE_SIZE (2 * PAGE)

/* Overwrites the start of the file, in one write. */
void image_write(int fd, uint64_t seed);

/* Creates or truncates the file, writes it and closes it. */
void image_create(const char *path, uint64_t seed);

/* image_create(), and an executable mapping of the second page. */
char *image_map_new(const char *path, uint64_t seed);

#endif
