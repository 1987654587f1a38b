// SPDX-License-Identifier: GPL-2.0
/*
 * The step of UNWIND_USER_TYPE_EH_FRAME, for deferred callchains. Only these wait for
 * tables and for swap.
 */
#include <linux/mm.h>
#include <linux/sched/signal.h>
#include <linux/sched/task_stack.h>
#include <linux/unwind_eh_frame.h>
#include <linux/unwind_user_types.h>
#include <linux/userfaultfd_k.h>

#define WAIT_MAX	(HZ / 2)
#define SWAP_PAUSE	(30 * HZ)

/* When a wait for swap last timed out. Stalled swap must not cost every callchain a wait. */
static unsigned long swap_timed_out = INITIAL_JIFFIES - SWAP_PAUSE;

/*
 * Maps a page of the stack, or starts reading it from swap and returns -EAGAIN. A
 * fault on a file or on userfaultfd could wait for ever, so those are refused.
 */
static int try_stack_fault(unsigned long addr)
{
	const unsigned int flags = FAULT_FLAG_DEFAULT | FAULT_FLAG_RETRY_NOWAIT;
	struct mm_struct *mm = current->mm;
	vm_fault_t fault = VM_FAULT_SIGSEGV;
	struct vm_area_struct *vma;

	if (!mmap_read_trylock(mm))
		return -EBUSY;
	vma = vma_lookup(mm, addr);
	if (vma && vma_is_anonymous(vma) && vma->vm_flags & VM_READ && !userfaultfd_armed(vma))
		fault = handle_mm_fault(vma, addr, flags, NULL);
	mmap_read_unlock(mm);

	if (fault & VM_FAULT_ERROR)
		return -EFAULT;
	return fault & VM_FAULT_RETRY ? -EAGAIN : 0;
}

/* Waits killably, and for at most WAIT_MAX in all. Returns what unwind_eh_frame() does. */
static int unwind_and_wait(unsigned long *entries, unsigned int room)
{
	struct unwind_eh_frame_trace trace = {
		.first = entries,
		.stride = sizeof(u64),
		.room = room,
	};
	const unsigned long deadline = jiffies + WAIT_MAX;
	u64 last_mapped = 0;

	for (;;) {
		int nr = unwind_eh_frame(task_pt_regs(current), &trace), err = -EFAULT;

		if (nr < 0 || trace.end == BPF_UNWIND_WHOLE || current->flags & PF_EXITING ||
		    fatal_signal_pending(current))
			return nr;

		if (trace.unreadable && trace.unreadable != last_mapped &&
		    jiffies - READ_ONCE(swap_timed_out) >= SWAP_PAUSE)
			err = try_stack_fault(trace.unreadable);

		if (time_after(jiffies, deadline)) {
			if (err == -EAGAIN)
				WRITE_ONCE(swap_timed_out, jiffies);
			return nr;
		}

		if (!err)
			last_mapped = trace.unreadable;
		else if (err == -EAGAIN || trace.tables_due)
			schedule_timeout_killable(1);
		else
			return nr;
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
