// SPDX-License-Identifier: GPL-2.0
/*
 * Every helper in every context, on forged stacks and on real programs.
 *
 * WORKLOAD_SECONDS in the environment makes each real program be sampled for that long.
 */
#include <stdlib.h>

#include "lib/capture.h"
#include "lib/events.h"
#include "lib/files.h"
#include "lib/fixture.h"
#include "lib/kernel.h"
#include "lib/mounts.h"
#include "lib/runner.h"

#define MIN_SAMPLES 3

struct program {
	const char *description, *executable, *library;
};

static const struct program programs[] = {
	{ "a PIE", "workload-pie", "workload-pie" },
	{ "a non-PIE", "workload-no-pie", "workload-no-pie" },
	{ "a static program", "workload-static", "workload-static" },
	{ "a shared library", "workload-shared", "libworkload.so" },
#ifdef __x86_64__
	{ "a 32-bit program", "workload-32", "workload-32" },
#endif
};

struct sampling {
	const struct program *program;
	enum context context;
};

static long workload_seconds;

static void need_context(enum context context)
{
	if (context == IN_CYCLES && !has_pmu())
		skip("this machine has no PMU");
}

static void forged_stack(const void *argument)
{
	const struct how *how = argument;
	const struct fixture *files[] = { fixture_load("ld-bfd"), fixture_load("ld-lld") };
	const struct stack *stack;
	struct chain chain = {};
	char *maps[2];

	need_context(how->context);
	for (int i = 0; i < 2; i++) {
		copy_file(files[i]->path, text("%d", i));
		maps[i] = map_file(text("%d", i), PAGE, PAGE);
	}
	for (int i = 0; i < 4; i++)
		chain_push(&chain, maps[i % 2] + i);
	chain_push(&chain, &chain);

	stack = capture_chain(&chain, *how);
	expect_growth("stacks", 1);
	if (lock_is_forbidden(how->context)) {
		expect_all_raw(stack);
		expect_growth("raw_lock_forbidden", 5);
		return;
	}
	for (int i = 0; i < 4; i++)
		expect_valid(stack, i, files[i % 2]->id, PAGE + i);
	expect_raw(stack, 4);
	expect_growth("raw_anonymous", 1);
	expect_growth(knobs_on ? "frames_vma_lock" : "frames_mmap_lock", 4);
	expect_growth("deferred_mmap_unlocks", !knobs_on && interrupts_are_off(how->context));
	if (knobs_on && has_cache())
		expect_growth("frames_cache", 4);
	else
		expect_growth(may_sleep(how->context) ? "frames_read" : "frames_page_cache", 4);
}

static void expect_function(const struct stack *stack, unsigned int i,
			    const struct fixture *file, const char *name)
{
	const char *found = fixture_function_at(file, stack->frames[i].offset);

	if (!frame_has_id(stack, i, file->id) || !found || strcmp(found, name))
		fail_frame(stack, i, text("in %s of %s", name, hex(file->id.bytes, file->id.size)));
}

static void real_program(const void *argument)
{
	const struct sampling *sampling = argument;
	const struct fixture *executable = fixture_load(sampling->program->executable);
	const struct fixture *library = fixture_load(sampling->program->library);
	struct how how = { .context = sampling->context };
	unsigned int samples = 0;
	double start;
	pid_t pid;

	need_context(how.context);
	pid = workload_start(executable->path, workload_seconds + 3 * PATIENCE_SECONDS);
	for (start = now(); samples < MIN_SAMPLES || now() - start < workload_seconds;) {
		const struct stack *stack;

		how.helper = samples % NR_HELPERS;
		stack = capture_process(pid, how);
		/* An NMI in the middle of a context switch may not read user memory. */
		if (stack->length == 1 && keep_waiting(start + workload_seconds, "a whole stack"))
			continue;
		samples++;
		if (lock_is_forbidden(how.context)) {
			expect_all_raw(stack);
			continue;
		}
		expect_function(stack, 0, library, "workload_leaf");
		expect_function(stack, 1, library, "workload_inner");
		expect_function(stack, 2, executable, "workload_outer");
		expect_function(stack, 3, executable, "main");
	}
	stop_child(pid);
}

static void add_forged_stacks(enum context context)
{
	for (enum helper helper = 0; helper < NR_HELPERS; helper++) {
		const struct how how = { .context = context, .helper = helper };

		/* Not every helper has a sleepable form, or one that uses perf's walk. */
		if ((context == IN_SLEEPABLE && helper == GET_STACKID) ||
		    (context == IN_SLEEPABLE_SYSCALL && helper != GET_TASK_STACK) ||
		    (context == IN_TIMER_CALLCHAIN && helper == GET_TASK_STACK))
			continue;
		test_add(forged_stack, KEEP(how), BOTH_WAYS, "%s from %s",
			 helper_names[helper], context_names[context]);
	}
}

static void add_real_programs(enum context context)
{
	for (size_t i = 0; i < ARRAY_SIZE(programs); i++) {
		const struct sampling sampling = { &programs[i], context };

		test_add(real_program, KEEP(sampling), BOTH_WAYS,
			 "IDs and functions of %s from %s", programs[i].description,
			 context_names[context]);
	}
}

int main(int argc, char **argv)
{
	const char *seconds = getenv("WORKLOAD_SECONDS");

	workload_seconds = seconds ? parse_count(seconds, "WORKLOAD_SECONDS") : 0;
	scratch_init();
	capture_init();
	for (enum context context = 0; context < NR_CONTEXTS; context++)
		add_forged_stacks(context);
	add_real_programs(IN_SYSCALL);
	add_real_programs(IN_TIMER);
	add_real_programs(IN_NMI);
	add_real_programs(IN_CYCLES);
	test_run_all(argc, argv);
}
