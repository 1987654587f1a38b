// SPDX-License-Identifier: GPL-2.0
#include <endian.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>

#include "files.h"
#include "image.h"
#include "util.h"

struct id id_from_seed(uint64_t seed)
{
	struct id id = { .size = ID_MAX };

	for (unsigned int i = 0; i < ID_MAX; i++) {
		seed = seed * 6364136223846793005ULL + 1442695040888963407ULL;
		id.bytes[i] = seed >> 56;
	}
	return id;
}

struct id id_from_hex(const char *hex)
{
	struct id id = {};

	while (id.size < sizeof(id.bytes) && sscanf(hex, "%2hhx", &id.bytes[id.size]) == 1) {
		id.size++;
		hex += 2;
	}
	return id;
}

char *hex(const void *bytes, unsigned int size)
{
	char *digits = calloc(size + 1, 2);

	CHECK(digits);
	for (unsigned int i = 0; i < size; i++)
		sprintf(digits + 2 * i, "%02x", ((const uint8_t *)bytes)[i]);
	return digits;
}

struct image image_from_seed(uint64_t seed)
{
	struct image image = {
		.header = {
			.e_ident = {
				ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64,
				htole16(1) == 1 ? ELFDATA2LSB : ELFDATA2MSB, EV_CURRENT,
			},
			.e_type = ET_DYN,
			.e_version = EV_CURRENT,
			.e_phoff = offsetof(struct image, segment),
			.e_ehsize = sizeof(struct elf64_hdr),
			.e_phentsize = sizeof(struct elf64_phdr),
			.e_phnum = 1,
		},
		.segment = {
			.p_type = PT_NOTE,
			.p_offset = offsetof(struct image, note),
			.p_filesz = sizeof(struct id_note),
			.p_align = 4,
		},
		.note = { { sizeof("GNU"), ID_MAX, NT_GNU_BUILD_ID }, "GNU" },
	};
	struct id id = id_from_seed(seed);

	memcpy(image.note.id, id.bytes, ID_MAX);
	return image;
}

void image_write(int fd, uint64_t seed)
{
	struct image *content = calloc(1, IMAGE_FILE_SIZE);

	CHECK(content);
	*content = image_from_seed(seed);
	write_at(fd, content, IMAGE_FILE_SIZE, 0);
	free(content);
}

void image_create(const char *path, uint64_t seed)
{
	int fd = TRY(open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0755));

	image_write(fd, seed);
	close(fd);
}

char *image_map_new(const char *path, uint64_t seed)
{
	image_create(path, seed);
	return map_file(path, PAGE, PAGE);
}
