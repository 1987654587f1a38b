// SPDX-License-Identifier: GPL-2.0
/* Stacks deeper than the default limit, which can be raised only while no program uses it. */
#include <sys/wait.h>

#include "lib/capture.h"
#include "lib/files.h"
#include "lib/kernel.h"
#include "lib/mounts.h"
#include "lib/runner.h"

#define MAX_STACK "/proc/sys/kernel/perf_event_max_stack"
#define FRAMES 300
#define FILES 7
/* A sleepable lookup reads files for 128 frames at a time. */
#define BATCHES 3

static void deep_stack(const void *argument)
{
	const struct how *how = argument;
	const struct stack *stack;
	struct chain chain = {};
	char *maps[FILES];

	for (unsigned int i = 0; i < FILES; i++)
		maps[i] = image_map_new(text("%u", i), i);
	for (unsigned int i = 0; i < FRAMES - 1; i++)
		chain_push(&chain, maps[i % FILES] + i);
	chain_push(&chain, &chain);

	stack = capture_chain(&chain, *how);
	for (unsigned int i = 0; i < FRAMES - 1; i++)
		expect_valid(stack, i, id_from_seed(i % FILES), PAGE + i);
	expect_raw(stack, FRAMES - 1);
	if (!may_sleep(how->context) || (knobs_on && has_cache()))
		expect_growth("vmas", FILES + 1);
	else
		/* Each batch goes back to each file, and with vma_lock at 0 finds it twice. */
		expect_growth("vmas", BATCHES * FILES + (knobs_on ? 1 : BATCHES) * FILES + 1);
}

static void set_max_stack(long frames)
{
	char *value = text("%ld", frames);

	/* Programs and maps are freed some time after their process ends. */
	WAIT_FOR(!try_write_text(MAX_STACK, value));
}

int main(int argc, char **argv)
{
	long before;
	int status;

	scratch_init();
	before = read_number(MAX_STACK);
	set_max_stack(CAPTURE_MAX_FRAMES);
	if (!spawn()) {
		capture_init();
		test_add(deep_stack, &HOW(IN_SYSCALL), BOTH_WAYS, "300 frames resolve");
		test_add(deep_stack, &HOW(IN_SLEEPABLE), BOTH_WAYS,
			 "300 frames resolve in a sleepable program");
		test_run_all(argc, argv);
	}
	TRY(wait(&status));
	set_max_stack(before);
	return status ? KSFT_FAIL : KSFT_PASS;
}
