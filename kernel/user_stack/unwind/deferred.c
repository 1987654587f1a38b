// SPDX-License-Identifier: GPL-2.0
/*
 * The step of UNWIND_USER_TYPE_EH_FRAME, for deferred callchains. Unlike samples, these
 * wait for tables and for swap.
 */
#include <linux/sched/signal.h>
#include <linux/sched/task_stack.h>
#include <linux/unwind_eh_frame.h>
#include <linux/unwind_user_types.h>

#define WAIT_MAX	(HZ / 2)

/* Waits killably, and for at most WAIT_MAX in all. Returns what unwind_eh_frame() does. */
static int unwind_and_wait(unsigned long *entries, unsigned int room)
{
	struct unwind_eh_frame_trace trace = {
		.first = entries,
		.stride = sizeof(u64),
		.room = room,
	};
	const unsigned long deadline = jiffies + WAIT_MAX;
	struct unwind_stack_faults faults = {};
	int nr;

	for (;;) {
		unwind_stack_faults_before_walk(&faults, current->mm);
		nr = unwind_eh_frame(task_pt_regs(current), &trace);
		if (nr < 0 || trace.end == BPF_UNWIND_WHOLE || current->flags & PF_EXITING ||
		    fatal_signal_pending(current) || time_after(jiffies, deadline))
			return nr;
		if (!unwind_stack_faults_request(&faults, current->mm, trace.unreadable_address) &&
		    !trace.tables_pending)
			return nr;
		schedule_timeout_killable(1);
	}
}

/*
 * A rule can need any register, and @state has only three. So the first step finds
 * all frames, and each step reports one. Returns -EOPNOTSUPP for a 32-bit task.
 */
int unwind_user_next_eh_frame(struct unwind_user_state *state)
{
	struct unwind_stacktrace *trace = state->trace;

	if (state->topmost)
		state->nr_found = unwind_and_wait(trace->entries, state->max_entries);
	if (state->nr_found < 0)
		return state->nr_found;
	if (trace->nr >= state->nr_found)
		return -EINVAL;

	state->ip = trace->entries[trace->nr];
	state->topmost = false;
	return 0;
}
