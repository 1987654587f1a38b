// SPDX-License-Identifier: GPL-2.0
/*
 * Usage: demo [SECONDS]
 *
 * Samples a running program through a BPF_F_STACK_BUILD_ID stack map, and prints its
 * frames beside the IDs that `readelf -n` gives for the files that it has mapped.
 */
#include <libgen.h>
#include <limits.h>
#include <stdio.h>

#include "lib/capture.h"
#include "lib/fixture.h"
#include "lib/kernel.h"
#include "lib/mounts.h"

#define DEFAULT_SECONDS 2

/* workload_leaf up to main. What lies below is the C library's, which has no frame pointers. */
#define OWN_FRAMES 4

static struct mapping {
	unsigned long start, end, offset;
	char *name;
	struct id id;
	const struct fixture *symbols;
} mappings[32];

static unsigned int mapping_count;

static void read_mappings(pid_t pid)
{
	FILE *maps = fopen(text("/proc/%d/maps", pid), "re");
	char line[PATH_MAX + 128], permissions[5];

	CHECK(maps);
	while (fgets(line, sizeof(line), maps)) {
		struct mapping *mapping = &mappings[mapping_count];
		char *path = strchr(line, '/');

		CHECK(sscanf(line, "%lx-%lx %4s %lx", &mapping->start, &mapping->end,
			     permissions, &mapping->offset) == 4);
		if (!path || permissions[2] != 'x')
			continue;
		path[strcspn(path, "\n")] = 0;
		mapping->id = readelf_id(path);
		mapping->name = strdup(basename(path));
		if (strstr(mapping->name, "workload"))
			mapping->symbols = fixture_load(mapping->name);
		CHECK(++mapping_count < ARRAY_SIZE(mappings));
	}
	fclose(maps);
}

static const struct mapping *mapping_at(uint64_t address)
{
	for (unsigned int i = 0; i < mapping_count; i++)
		if (address >= mappings[i].start && address < mappings[i].end)
			return &mappings[i];
	return NULL;
}

static bool frame_is_right(const struct stack *stack, unsigned int i)
{
	const struct mapping *mapping = mapping_at(stack->ips[i]);

	if (!frame_is_valid(stack, i))
		return i >= OWN_FRAMES;
	/* Below main, an address can be junk that points into some file's data. */
	if (!mapping)
		return i > OWN_FRAMES;
	return frame_has_id(stack, i, mapping->id) &&
	       stack->frames[i].offset == stack->ips[i] - mapping->start + mapping->offset;
}

static void print_stack(const struct stack *stack)
{
	printf("  %-40s  %-8s  %-40s  %s\n", "build ID from the kernel", "offset",
	       "build ID from readelf -n", "function");
	for (unsigned int i = 0; i < stack->length; i++) {
		const struct bpf_stack_build_id *frame = &stack->frames[i];
		const struct mapping *mapping = mapping_at(stack->ips[i]);
		const char *function = NULL;

		if (!frame_is_valid(stack, i)) {
			printf("  raw address %#llx\n", frame->ip);
			continue;
		}
		if (mapping && mapping->symbols)
			function = fixture_function_at(mapping->symbols, frame->offset);
		printf("  %s  %#-8llx  %-40s  %s in %s%s\n", hex(frame->build_id, ID_MAX),
		       frame->offset, mapping ? hex(mapping->id.bytes, mapping->id.size) : "-",
		       function ?: "?", mapping ? mapping->name : "?",
		       frame_is_right(stack, i) ? "" : "  MISMATCH");
	}
}

static bool stack_is_right(const struct stack *stack)
{
	for (unsigned int i = 0; i < stack->length; i++)
		if (!frame_is_right(stack, i))
			return false;
	return true;
}

/* Prints the first sample and every wrong one. Returns whether all were right. */
static bool sample(pid_t pid, enum context context, double seconds)
{
	const struct how how = { context, .helper = GET_STACKID };
	unsigned int samples = 0, wrong = 0;

	printf("\nFrom %s:\n", context_names[context]);
	for (double end = now() + seconds; !samples || now() < end;) {
		const struct stack *stack = capture_process(pid, how);

		/* An NMI in the middle of a context switch may not read user memory. */
		if (stack->length < OWN_FRAMES && keep_waiting(end, "a whole stack"))
			continue;
		wrong += !stack_is_right(stack);
		if (!samples++ || !stack_is_right(stack))
			print_stack(stack);
	}
	printf("  %u of %u samples agree with readelf\n", samples - wrong, samples);
	return !wrong;
}

int main(int argc, char **argv)
{
	const long seconds = argc > 1 ? parse_count(argv[1], "SECONDS") : DEFAULT_SECONDS;
	bool right;
	pid_t pid;

	scratch_init();
	capture_init();
	printf("Sampling a program for %ld s through a stack map. This kernel's lookup is in %s.\n",
	       seconds, has_stats() ? "Rust" : "C");
	pid = workload_start(fixture_path("workload-shared"), seconds + 3 * PATIENCE_SECONDS);
	read_mappings(pid);
	right = sample(pid, IN_TIMER, seconds / 2.0);
	right &= sample(pid, IN_NMI, seconds / 2.0);
	stop_child(pid);
	return right ? KSFT_PASS : KSFT_FAIL;
}
