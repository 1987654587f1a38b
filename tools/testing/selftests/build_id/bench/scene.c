// SPDX-License-Identifier: GPL-2.0
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "bench.h"
#include "lib/files.h"
#include "scene.h"

/* Far from the libraries, as a program is. */
#define PROGRAM_ADDRESS ((void *)0x20000000)

/* Flipped in every recorded address, which keeps the layout and misses our own mappings. */
#define MOVED 0x100000000000UL

#define MAPPINGS_MAX 1024

const struct shape shapes[] = {
	{ "8 frames, 2 files", 8, 2, 1 },
	{ "32 frames, 5 files, in runs of 4", 32, 5, 4 },
	{ "32 frames, 5 files, interleaved", 32, 5, 1 },
	{ "127 frames, 17 files, interleaved", 127, 17, 1 },
	{ "127 frames, 40 files, interleaved", 127, 40, 1 },
	{ "stacks of python3", .recording = "python3" },
	{ "stacks of clang", .recording = "clang" },
	{}
};

static struct scene scene;
static struct mapping program, mappings[MAPPINGS_MAX];
static unsigned int mapping_count;

/* One page of each library, with no room between them. */
static void forge(const struct shape *shape, enum storage storage)
{
	const unsigned int count = shape->files - 1;
	char *area = mmap(NULL, count * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	CHECK(area != MAP_FAILED);
	for (unsigned int i = 0; i < count; i++) {
		mappings[i] = (struct mapping){ area + i * PAGE, PAGE, id_from_seed(i + 1) };
		mapping_create(&mappings[i], library_store(i + 1, storage));
	}
	stack_start_in(&scene.stacks[0], &program);
	stack_extend(&scene.stacks[0], shape->frames - 1, mappings, count, shape->run);
	scene.count = 1;
}

static void replay_mapping(const char *line, const char *directory, enum storage storage)
{
	static unsigned int fillers;
	struct mapping *mapping = &mappings[mapping_count];
	char name[256], id[129], head[64 << 10];
	unsigned long start;
	size_t size;
	int fd;

	CHECK(mapping_count < MAPPINGS_MAX);
	if (sscanf(line, "mapping %lx %zx %zx %255s %128s",
		   &start, &mapping->size, &mapping->offset, name, id) != 5)
		fail("%s/stacks has a bad line: %s", directory, line);
	mapping->start = (char *)(start ^ MOVED);
	if (!strcmp(name, "-")) {
		/* Neighbours differ, or they would merge. */
		CHECK(mmap(mapping->start, mapping->size, fillers++ % 2 ? PROT_READ : PROT_NONE,
			   MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) != MAP_FAILED);
		return;
	}
	fd = TRY(open(text("%s/%s", directory, name), O_RDONLY));
	size = TRY(read(fd, head, sizeof(head)));
	close(fd);
	mapping->id = id_from_hex(id);
	mapping_create(mapping, file_store(head, size, storage));
	mapping_count++;
}

static void replay_stack(char *addresses)
{
	struct stack *stack = &scene.stacks[scene.count];
	unsigned long recorded;

	CHECK(scene.count++ < SCENE_STACKS_MAX);
	stack_start_in(stack, &program);
	while (stack->depth < FRAMES_MAX && (recorded = strtoul(addresses, &addresses, 16))) {
		const char *address = (char *)(recorded ^ MOVED);
		const struct mapping *mapping = mappings;

		while ((size_t)(address - mapping->start) >= mapping->size)
			CHECK(++mapping < mappings + mapping_count);
		stack_push(stack, mapping, address);
	}
}

/* real/record.py describes the file. */
static void replay(const char *directory, enum storage storage)
{
	FILE *recording = fopen(text("%s/stacks", directory), "re");
	char line[4096];

	CHECK(recording);
	while (fgets(line, sizeof(line), recording)) {
		if (!strncmp(line, "stack", strlen("stack")))
			replay_stack(line + strlen("stack"));
		else
			replay_mapping(line, directory, storage);
	}
	fclose(recording);
	CHECK(scene.count);
}

const struct scene *scene_create(const struct shape *shape, enum storage storage,
				 unsigned int total)
{
	program = (struct mapping){ PROGRAM_ADDRESS, library_size(), id_from_seed(0) };
	mapping_create(&program, library_store(0, storage));
	if (shape->recording) {
		replay(installed(text("recorded/%s", shape->recording)), storage);
	} else {
		forge(shape, storage);
		libraries_spread(NULL, 0, total);
	}
	return &scene;
}
