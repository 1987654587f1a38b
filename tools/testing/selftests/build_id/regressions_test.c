// SPDX-License-Identifier: GPL-2.0
/* Addresses, notes and callers that the lookup has got wrong. */
#include <limits.h>
#include <sys/mman.h>

#include "lib/capture.h"
#include "lib/events.h"
#include "lib/files.h"
#include "lib/fixture.h"
#include "lib/kernel.h"
#include "lib/mounts.h"
#include "lib/runner.h"
#include "rcu_depth.skel.h"

#ifdef __aarch64__
#define SYSCALL_PREFIX "__arm64_"
#else
#define SYSCALL_PREFIX "__x64_"
#endif

static void hole(const void *unused)
{
	char *area = mmap(NULL, 5 * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	char *file = area + 2 * PAGE;
	const struct stack *stack;
	struct chain chain = {};

	CHECK(area != MAP_FAILED);
	/* The first use of a uprobe maps a page, which must not land in the holes. */
	expect_raw_at(area, "raw_anonymous");
	CHECK(mremap(image_map_new("file", 1), PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, file) ==
	      file);
	TRY(munmap(file - PAGE, PAGE));
	TRY(munmap(file + PAGE, PAGE));
	expect_raw_at(file - 1, "raw_unmapped");

	chain_push(&chain, file - 1);
	chain_push(&chain, file);
	chain_push(&chain, file + PAGE - 1);
	chain_push(&chain, file + PAGE);
	stack = capture_chain(&chain, HOW());
	expect_raw(stack, 0);
	expect_valid(stack, 1, id_from_seed(1), PAGE);
	expect_valid(stack, 2, id_from_seed(1), 2 * PAGE - 1);
	expect_raw(stack, 3);
}

static char *map_fixture(const char *name)
{
	copy_file(fixture_path(name), "file");
	return map_file("file", 0, PAGE);
}

static void aligned_notes(const void *unused)
{
	const struct fixture *fixture = fixture_load("odd-align-8");

	CHECK_EQUAL(fixture->id.size, ID_MAX);
	expect_id_at(map_fixture("odd-align-8"), fixture->id, 0);
}

static void lax_notes(const void *name)
{
	const struct id id = id_from_hex("000102030405060708090a0b0c0d0e0f10111213");

	expect_id_at(map_fixture(name), id, 0);
}

/* The file has an ID, after a million other notes. */
static void long_segments(const void *unused)
{
	expect_raw_at(map_fixture("bad-long-segments"), "raw_file_budget");
}

static void sleepable_tracepoint(const void *unused)
{
	const struct how how = { IN_SLEEPABLE_SYSCALL, .helper = GET_TASK_STACK };

	expect_valid(capture_address(image_map_new("file", 1), how), 0, id_from_seed(1), PAGE);
}

static int least_rcu_depth_in(const char *function, const void *address)
{
	struct rcu_depth *skeleton = rcu_depth__open_and_load();
	const struct how how = { IN_SLEEPABLE_SYSCALL, .helper = GET_STACK };

	CHECK(skeleton);
	skeleton->bss->tid = getpid();
	skeleton->bss->least_depth = INT_MAX;
	attach_kprobe(skeleton->progs.note_depth, function);
	capture_address(address, how);
	skeleton->bss->tid = 0;
	CHECK(skeleton->bss->least_depth != INT_MAX);
	return skeleton->bss->least_depth;
}

/* The probe adds a section of its own, so a function outside any shows what that counts. */
static void callchain_under_rcu(const void *unused)
{
	const char *address = image_map_new("file", 1);

	if (!file_has_text("/proc/kallsyms", " __rcu_read_lock\n"))
		skip("RCU keeps no depth without CONFIG_PREEMPT_RCU");
	CHECK(least_rcu_depth_in("get_perf_callchain", address) >
	      least_rcu_depth_in(SYSCALL_PREFIX "sys_getppid", address));
}

int main(int argc, char **argv)
{
	scratch_init();
	capture_init();
	test_add(hole, NULL, BOTH_WAYS, "an address in a hole beside a file is raw");
	test_add(aligned_notes, NULL, BOTH_WAYS,
		 "an ID after another note in a segment aligned to 8 resolves");
	test_add(lax_notes, "lax-unpadded", BOTH_WAYS,
		 "an ID with no padding at the end of a segment aligned to 8 resolves");
	test_add(lax_notes, "lax-packed", BOTH_WAYS,
		 "notes aligned to 4 in a segment that claims 8 resolve");
	test_add(long_segments, NULL, BOTH_WAYS, "a file with 256 long note segments is raw");
	test_add(sleepable_tracepoint, NULL, BOTH_WAYS, "a sleepable tracepoint gets its stack");
	test_add(callchain_under_rcu, NULL, KNOBS_ON, "and takes it under RCU");
	test_run_all(argc, argv);
}
