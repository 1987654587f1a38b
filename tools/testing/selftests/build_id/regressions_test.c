// SPDX-License-Identifier: GPL-2.0
/* Addresses, notes and callers that the lookup has got wrong. */
#include <sys/mman.h>

#include "lib/capture.h"
#include "lib/files.h"
#include "lib/fixture.h"
#include "lib/kernel.h"
#include "lib/mounts.h"
#include "lib/runner.h"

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

/* What this guards against is a report from PROVE_RCU. */
static void sleepable_tracepoint(const void *unused)
{
	const struct how how = { IN_SLEEPABLE_SYSCALL, .helper = GET_TASK_STACK };

	expect_valid(capture_address(image_map_new("file", 1), how), 0, id_from_seed(1), PAGE);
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
	test_run_all(argc, argv);
}
