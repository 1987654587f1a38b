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

/*
 * A worker takes the page fault, since starting a read from swap can block unkillably.
 * There is one request at a time, and nobody waits behind one that is overdue.
 */
static struct mm_struct *fault_mm;
static unsigned long fault_address, fault_deadline;

/* A fault on a file or on userfaultfd could wait for ever, so those are refused. */
static struct vm_area_struct *lock_stack_vma(struct mm_struct *mm, unsigned long addr)
{
	struct vm_area_struct *vma = lock_vma_under_rcu(mm, addr);

	if (!vma || (vma_is_anonymous(vma) && vma->vm_flags & VM_READ && !userfaultfd_armed(vma)))
		return vma;
	vma_end_read(vma);
	return NULL;
}

/* Returns whether the page had to be read, and so is not mapped yet. */
static bool try_stack_fault(struct mm_struct *mm, unsigned long addr)
{
	const unsigned int flags = FAULT_FLAG_VMA_LOCK | FAULT_FLAG_REMOTE | FAULT_FLAG_ALLOW_RETRY;
	struct vm_area_struct *vma = lock_stack_vma(mm, addr);
	vm_fault_t fault;

	if (!vma)
		return false;
	fault = handle_mm_fault(vma, addr, flags, NULL);
	if (!(fault & (VM_FAULT_RETRY | VM_FAULT_COMPLETED)))
		vma_end_read(vma);
	return fault & VM_FAULT_RETRY;
}

static void fault_in_stack(struct work_struct *work)
{
	struct mm_struct *mm = fault_mm;

	if (try_stack_fault(mm, fault_address))
		try_stack_fault(mm, fault_address);
	/* Pairs with the cmpxchg() that makes the next request. */
	smp_store_release(&fault_mm, NULL);
	mmput_async(mm);
}

static DECLARE_WORK(fault_work, fault_in_stack);

/* Returns -EAGAIN if it is worth asking again soon. */
static int request_stack_fault(unsigned long addr)
{
	struct vm_area_struct *vma = lock_stack_vma(current->mm, addr);

	if (!vma)
		return -EFAULT;
	vma_end_read(vma);
	if (cmpxchg(&fault_mm, NULL, current->mm))
		return time_before(jiffies, READ_ONCE(fault_deadline)) ? -EAGAIN : -ETIMEDOUT;
	mmget(current->mm);
	fault_address = addr;
	WRITE_ONCE(fault_deadline, jiffies + WAIT_MAX);
	queue_work(system_dfl_wq, &fault_work);
	return 0;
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
	u64 requested = 0;

	for (;;) {
		/* Pairs with fault_in_stack(): once that is done, the walk sees the page. */
		bool fault_pending = requested && smp_load_acquire(&fault_mm) == current->mm;
		int nr = unwind_eh_frame(task_pt_regs(current), &trace), err = -EFAULT;

		if (nr < 0 || trace.end == BPF_UNWIND_WHOLE || current->flags & PF_EXITING ||
		    fatal_signal_pending(current) || time_after(jiffies, deadline))
			return nr;

		if (trace.unreadable_address && trace.unreadable_address != requested)
			err = request_stack_fault(trace.unreadable_address);
		if (!err)
			requested = trace.unreadable_address;
		else if (err != -EAGAIN && !fault_pending && !trace.tables_pending)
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
