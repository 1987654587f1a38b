// SPDX-License-Identifier: GPL-2.0
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "bench.h"
#include "lib/files.h"
#include "workload.h"

/* The Makefile gives library.so an ID of this byte. */
#define PLACEHOLDER 0x5a

/* Room for library.so, even if it is laid out for 64 KiB pages. */
#define LIBRARY_ROOM (256 << 10)

/* Enough of chain_call() to tell it from its neighbours, and to reach its system call. */
#define CHAIN_CALL_PREFIX 24
#define CHAIN_CALL_SIZE 64

static struct {
	char bytes[LIBRARY_ROOM];
	size_t size;
	char *id;
} template;

static void load_template(void)
{
	int fd = TRY(open(installed("library.so"), O_RDONLY));
	char placeholder[ID_MAX];

	template.size = TRY(read(fd, template.bytes, sizeof(template.bytes)));
	CHECK(template.size < sizeof(template.bytes));
	close(fd);
	memset(placeholder, PLACEHOLDER, sizeof(placeholder));
	template.id = memmem(template.bytes, template.size, placeholder, sizeof(placeholder));
	CHECK(template.id);
}

struct mapping library_create(uint64_t seed, void *address)
{
	struct mapping library = { .id = id_from_seed(seed) };
	char *path = text("library-%llu.so", (unsigned long long)seed);
	int fd = TRY(open(path, O_WRONLY | O_CREAT | O_EXCL, 0755));

	if (!template.size)
		load_template();
	memcpy(template.id, library.id.bytes, ID_MAX);
	write_at(fd, template.bytes, template.size, 0);
	close(fd);

	fd = TRY(open(path, O_RDONLY));
	library.size = template.size;
	library.start = mmap(address, library.size, PROT_READ | PROT_EXEC,
			     MAP_PRIVATE | (address ? MAP_FIXED : 0), fd, 0);
	CHECK(library.start != MAP_FAILED);
	close(fd);
	return library;
}

static unsigned int count_mappings(void)
{
	FILE *maps = fopen("/proc/self/maps", "r");
	unsigned int count = 0;
	char line[512];

	CHECK(maps);
	while (fgets(line, sizeof(line), maps))
		count += !strstr(line, "[vsyscall]");
	fclose(maps);
	return count;
}

void libraries_spread(struct mapping *libraries, unsigned int count, unsigned int total)
{
	unsigned int wanted = total - count_mappings();
	char *area = mmap(NULL, (size_t)wanted * LIBRARY_ROOM, PROT_NONE,
			  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	CHECK(area != MAP_FAILED && count <= wanted);
	TRY(munmap(area, (size_t)wanted * LIBRARY_ROOM));
	/* The holes between them keep the mappings from merging. */
	for (size_t place = 0, next = 0; place < wanted; place++) {
		char *address = area + place * LIBRARY_ROOM;

		if (next < count && place == (2 * next + 1) * wanted / (2 * count)) {
			libraries[next] = library_create(total + next, address);
			next++;
		} else {
			CHECK(mmap(address, PAGE, PROT_READ,
				   MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == address);
		}
	}
	CHECK_EQUAL(count_mappings(), total);
}

void stack_start_in(struct stack *stack, const struct mapping *library)
{
	char *code = memmem(library->start, library->size, chain_call, CHAIN_CALL_PREFIX);

	CHECK(code);
	*stack = (struct stack){
		.call = (void *)code,
		.depth = 1,
		.frames = { { library, code } },
	};
}

void stack_extend(struct stack *stack, unsigned int count, const struct mapping *mappings,
		  unsigned int mapping_count, unsigned int run)
{
	CHECK(stack->depth + count <= FRAMES_MAX);
	while (count--) {
		struct frame *frame = &stack->frames[stack->depth];

		frame->mapping = &mappings[stack->depth / run % mapping_count];
		frame->address = frame->mapping->start + 16 * ++stack->depth;
		chain_push(&stack->chain, frame->address);
	}
}

bool stack_is_resolved(const struct stack *stack, const struct bpf_stack_build_id *got)
{
	static const uint8_t zeros[ID_MAX];
	bool resolved = true;

	for (unsigned int i = 0; i < stack->depth; i++, got++) {
		const struct mapping *mapping = stack->frames[i].mapping;
		bool valid = got->status == BPF_STACK_BUILD_ID_VALID;
		uintptr_t address = valid ? (uintptr_t)mapping->start + got->offset : got->ip;
		uintptr_t slack = i == 0 && stack->call ? CHAIN_CALL_SIZE : 0;

		if ((valid ? !mapping->id.size : got->status != BPF_STACK_BUILD_ID_IP) ||
		    address - (uintptr_t)stack->frames[i].address > slack ||
		    memcmp(got->build_id, valid ? mapping->id.bytes : zeros, ID_MAX))
			fail("frame %u is wrong: status %d, ID %s, offset or address %#llx", i,
			     got->status, hex(got->build_id, ID_MAX), got->offset);
		if (!valid && mapping->id.size)
			resolved = false;
	}
	return resolved;
}
