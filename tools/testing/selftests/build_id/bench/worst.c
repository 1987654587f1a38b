// SPDX-License-Identifier: GPL-2.0
/* Files made to be as dear as possible to parse, against an ordinary one. The cache is off. */
#include <fcntl.h>
#include <stdlib.h>

#include "bench.h"
#include "lib/files.h"
#include "lib/kernel.h"
#include "sampler.h"

#define REPEATS 3

/* More such notes than the lookup reads of one file, and a little fewer. */
#define MANY 400
#define NEARLY_ALL 30

/* So far out that the page cache's tree is at its deepest. */
#define FAR (8ULL << 40)

#define SEED 7

static void write_header(int fd, unsigned int segments, unsigned int sections)
{
	struct elf64_hdr header = image_from_seed(SEED).header;

	header.e_phnum = segments;
	header.e_shoff = sizeof(header);
	header.e_shentsize = sizeof(struct elf64_shdr);
	header.e_shnum = sections;
	write_at(fd, &header, sizeof(header), 0);
}

static void write_note_segment(int fd, unsigned int index, off_t offset, size_t size)
{
	struct elf64_phdr segment = { .p_type = PT_NOTE, .p_offset = offset, .p_filesz = size };

	write_at(fd, &segment, sizeof(segment), sizeof(struct elf64_hdr) + index * sizeof(segment));
}

/* Zeros are null headers, and empty notes. Written by the page, they lie in small folios. */
static void write_zeros(int fd, off_t offset, size_t size)
{
	char *zeros = calloc(1, PAGE);

	CHECK(zeros);
	for (size_t done = 0; done < size; done += PAGE)
		write_at(fd, zeros, PAGE, offset + done);
	free(zeros);
}

static void long_segments(int fd)
{
	const size_t size = 64 << 10;

	write_zeros(fd, 0, 2 * size);
	write_header(fd, 256, 0);
	for (unsigned int i = 0; i < 256; i++)
		write_note_segment(fd, i, size, size);
}

static void many_segments(int fd)
{
	write_zeros(fd, 0, 4 << 20);
	write_header(fd, 65000, 0);
}

static void many_sections(int fd)
{
	write_zeros(fd, 0, 4 << 20);
	write_header(fd, 0, 65000);
}

/* Each note's header straddles two pages that hold no other. Returns where they end. */
static off_t write_straddling_notes(int fd, off_t base, unsigned int count)
{
	struct elf64_note note = { .n_descsz = 2 * PAGE - sizeof(note) };
	off_t first = base + PAGE - 4, end = first + count * 2 * PAGE;

	write_zeros(fd, base, (count + 1) * 2 * PAGE);
	for (off_t at = first; at < end; at += 2 * PAGE)
		write_at(fd, &note, sizeof(note), at);
	write_header(fd, 1, 0);
	write_note_segment(fd, 0, first, end - first + sizeof(struct id_note));
	return end;
}

static void straddling_notes(int fd)
{
	write_straddling_notes(fd, PAGE, MANY);
}

static void far_straddling_notes(int fd)
{
	write_straddling_notes(fd, FAR, MANY);
}

static void id_comes_last(int fd)
{
	struct id_note note = image_from_seed(SEED).note;

	write_at(fd, &note, sizeof(note), write_straddling_notes(fd, PAGE, NEARLY_ALL));
}

static const struct {
	const char *name;
	void (*write)(int fd);
	bool has_id;
} shapes[] = {
	{ "256 note segments of 64 KiB", long_segments },
	{ "65,000 program headers", many_segments },
	{ "65,000 section headers", many_sections },
	{ "400 notes, each across two new pages", straddling_notes },
	{ "the same, 8 TiB into the file", far_straddling_notes },
	{ "an ID after 30 such notes", id_comes_last, true },
};

static char *create(void (*write)(int fd))
{
	char *path = text("worst-XXXXXX");
	int fd = TRY(mkstemp(path));

	write(fd);
	close(fd);
	return path;
}

/* What @count frames, each in a mapping of its own of @path, add to a stack. */
static double added_cost(const struct mapping *home, const char *path, struct id id,
			 unsigned int count)
{
	struct mapping mappings[FRAMES_MAX];
	struct stack stack;
	double alone;

	for (unsigned int i = 0; i < count; i++)
		mappings[i] = (struct mapping){ map_file(path, 0, PAGE), PAGE, id };
	stack_start_in(&stack, home);
	alone = lookup_cost(&stack, REPEATS);
	stack_extend(&stack, count, mappings, count, 1);
	return lookup_cost(&stack, REPEATS) - alone;
}

void bench_worst(void)
{
	struct mapping home = library_create(1, NULL);
	char *library = text("/proc/self/fd/%d", library_store(2, ON_DISK));
	const struct id ordinary = id_from_seed(2), none = {};

	set_knobs(true, false);
	report("ordinary", "file", added_cost(&home, library, ordinary, 1));
	for (size_t i = 0; i < ARRAY_SIZE(shapes); i++)
		report(shapes[i].name, "file",
		       added_cost(&home, create(shapes[i].write),
				  shapes[i].has_id ? id_from_seed(SEED) : none, 1));

	report("ordinary", "stack", added_cost(&home, library, ordinary, FRAMES_MAX - 1));
	report("400 notes, each across two new pages", "stack",
	       added_cost(&home, create(straddling_notes), none, FRAMES_MAX - 1));
}
