/* SPDX-License-Identifier: GPL-2.0 */
/* Mapped files, and stacks that run through them. */
#ifndef BENCH_WORKLOAD_H
#define BENCH_WORKLOAD_H

#include "lib/chain.h"
#include "lib/image.h"
#include "progs/sample.h"

/* A file, mapped executable. */
struct mapping {
	char *start;
	size_t size;
	/* Empty if frames in it must stay raw. */
	struct id id;
	size_t offset;
};

/* Names the directory for REMOTE. */
#define REMOTE_VARIABLE "BENCH_REMOTE"

enum storage { ON_DISK, IN_MEMFD, REMOTE };

/* Makes a file with that content. Returns a descriptor, which is not a writer. */
int file_store(const void *bytes, size_t size, enum storage storage);

/* The same for a copy of library.so, a real linker's output, with the ID of @seed. */
int library_store(uint64_t seed, enum storage storage);
size_t library_size(void);

/* Maps @fd as @mapping says, or anywhere if that has no start, and closes it. */
void mapping_create(struct mapping *mapping, int fd);

/* A whole library on disk, mapped at @address unless that is NULL. */
struct mapping library_create(uint64_t seed, void *address);

/* Maps @count libraries, evenly spread among as many other mappings as make @total. */
void libraries_spread(struct mapping *libraries, unsigned int count, unsigned int total);

/* A forged stack, and the truth about its frames. */
struct stack {
	struct chain chain;
	typeof(chain_call) *call;
	unsigned int depth;
	struct frame {
		const struct mapping *mapping;
		const char *address;
	} frames[FRAMES_MAX];
};

/* Makes the first frame stack->call(), which is @library's own copy of chain_call(). */
void stack_start_in(struct stack *stack, const struct mapping *library);

void stack_push(struct stack *stack, const struct mapping *mapping, const char *address);

/* Adds @count frames that take turns among @mappings, @run at a time. */
void stack_extend(struct stack *stack, unsigned int count, const struct mapping *mappings,
		  unsigned int mapping_count, unsigned int run);

/* Fails if a frame is wrong. Returns whether all that have an ID were given it. */
bool stack_is_resolved(const struct stack *stack, const struct bpf_stack_build_id *got);

#endif
