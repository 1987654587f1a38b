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

int file_store(const void *bytes, size_t size, enum storage storage)
{
	char *path = text("%s/file-XXXXXX", storage == REMOTE ? getenv(REMOTE_VARIABLE) : ".");
	int fd = TRY(storage == IN_MEMFD ? memfd_create("file", 0) : mkstemp(path));

	write_at(fd, bytes, size, 0);
	if (storage == IN_MEMFD)
		return fd;
	close(fd);
	return TRY(open(path, O_RDONLY));
}

size_t library_size(void)
{
	if (!template.size)
		load_template();
	return template.size;
}

int library_store(uint64_t seed, enum storage storage)
{
	size_t size = library_size();

	memcpy(template.id, id_from_seed(seed).bytes, ID_MAX);
	return file_store(template.bytes, size, storage);
}

void mapping_create(struct mapping *mapping, int fd)
{
	/* A remote file's header is in memory only once it has been touched. */
	void *header = mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE | MAP_POPULATE, fd, 0);

	mapping->start = mmap(mapping->start, mapping->size, PROT_READ | PROT_EXEC,
			      MAP_PRIVATE | (mapping->start ? MAP_FIXED : 0), fd, mapping->offset);
	CHECK(header != MAP_FAILED && mapping->start != MAP_FAILED);
	TRY(munmap(header, PAGE));
	close(fd);
}

struct mapping library_create(uint64_t seed, void *address)
{
	struct mapping library = { address, library_size(), id_from_seed(seed) };

	mapping_create(&library, library_store(seed, ON_DISK));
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

void stack_push(struct stack *stack, const struct mapping *mapping, const char *address)
{
	CHECK(stack->depth < FRAMES_MAX);
	stack->frames[stack->depth++] = (struct frame){ mapping, address };
	chain_push(&stack->chain, address);
}

void stack_extend(struct stack *stack, unsigned int count, const struct mapping *mappings,
		  unsigned int mapping_count, unsigned int run)
{
	for (unsigned int i = 0; i < count; i++) {
		const struct mapping *mapping = &mappings[i / run % mapping_count];

		stack_push(stack, mapping, mapping->start + 16 * (stack->depth + 1));
	}
}

bool stack_is_resolved(const struct stack *stack, const struct bpf_stack_build_id *got)
{
	static const uint8_t zeros[ID_MAX];
	bool resolved = true;

	for (unsigned int i = 0; i < stack->depth; i++, got++) {
		const struct mapping *mapping = stack->frames[i].mapping;
		bool valid = got->status == BPF_STACK_BUILD_ID_VALID;
		uintptr_t base = (uintptr_t)mapping->start - mapping->offset;
		uintptr_t address = valid ? base + got->offset : got->ip;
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
