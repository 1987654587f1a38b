// SPDX-License-Identifier: GPL-2.0
/*
 * Starts the unwinder in kernel/build_id/unwind/ on current's user stack.
 */
#include <linux/mm.h>
#include <linux/sched/signal.h>
#include <linux/sched/task_stack.h>
#include <linux/sysctl.h>
#include <linux/unwind_eh_frame.h>
#include <linux/unwind_user_types.h>
#include <linux/uprobes.h>
#include <linux/userfaultfd_k.h>
#include <asm/unwind_eh_frame.h>

#define DEFERRED_WAIT_MAX	(HZ / 2)

DEFINE_STATIC_KEY_FALSE(unwind_eh_frame_key);
atomic_t unwind_eh_frame_programs __read_mostly;

static void start_at_uprobe(struct unwind_eh_frame_start *start)
{
#ifdef CONFIG_UPROBES
	struct uprobe_task *utask = current->utask;

	if (likely(!utask))
		return;

	/* A probed instruction is about to run from its copy. */
	if (utask->active_uprobe && start->pc == utask->xol_vaddr)
		start->pc = utask->vaddr;

	/* The trampoline starts the page that holds those copies. */
	start->uretprobe_trampoline = uprobe_get_trampoline_vaddr();
	if ((start->pc & PAGE_MASK) == start->uretprobe_trampoline)
		start->in_uprobe_code = true;
#endif
}

/*
 * Returns the return address that a uretprobe took from the frame whose caller
 * has the stack pointer @sp, or 0. Unless it is @exact, @sp is a lower bound.
 *
 * The list also has frames that longjmp() has left. They lie lower on the stack,
 * so take the lowest that does not.
 */
u64 unwind_eh_frame_uretprobe_return(u64 sp, bool exact)
{
#ifdef CONFIG_UPROBES
	struct return_instance *ri, *found = NULL;

	/* Only current changes its list, and it unlinks an entry before freeing it. */
	for (ri = current->utask ? READ_ONCE(current->utask->return_instances) : NULL; ri;
	     ri = ri->next) {
		if (ri->stack + ARCH_UNWIND_CALL_BYTES >= sp &&
		    (!found || ri->stack < found->stack))
			found = ri;
	}

	/* The address is taken before its entry is listed, and another entry must not stand in. */
	if (found && (!exact || found->stack + ARCH_UNWIND_CALL_BYTES == sp))
		return found->orig_ret_vaddr;
#endif
	return 0;
}

/**
 * unwind_eh_frame - unwind current's user stack
 * @regs: its user registers
 * @trace: where the frames go
 *
 * Context: Any, NMI included.
 * Return: The number of frames, or -EOPNOTSUPP for a 32-bit task.
 */
int unwind_eh_frame(struct pt_regs *regs, struct unwind_eh_frame_trace *trace)
{
	struct unwind_eh_frame_start start = {
		.address_mask = U64_MAX,
		.uretprobe_trampoline = U64_MAX,
		.signal_trampoline = U64_MAX,
		.saved = true,
	};

	if (!current->mm || !arch_unwind_eh_frame_supports(regs))
		return -EOPNOTSUPP;

	arch_unwind_eh_frame_start(&start, regs);
	start_at_uprobe(&start);
	return unwind_eh_frame_walk(&start, trace);
}

/* Like unwind_eh_frame(), for a callchain: an array of @room 64-bit addresses. */
int unwind_eh_frame_addresses(struct pt_regs *regs, void *addresses, u32 room)
{
	struct unwind_eh_frame_trace trace = {
		.first = addresses,
		.stride = sizeof(u64),
		.room = room,
	};

	return unwind_eh_frame(regs, &trace);
}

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

/*
 * For the deferred unwinder. It alone waits for tables and for swap: killably, and
 * for at most DEFERRED_WAIT_MAX in all. Returns false for a 32-bit task.
 */
bool unwind_eh_frame_deferred(struct unwind_stacktrace *stack, unsigned int room)
{
	const unsigned long deadline = jiffies + DEFERRED_WAIT_MAX;
	struct unwind_eh_frame_trace trace = {
		.first = stack->entries,
		.stride = sizeof(u64),
		.room = room,
	};
	struct pt_regs *regs = task_pt_regs(current);
	u64 last_mapped = 0;
	int nr, err;

	if (!user_mode(regs))
		return false;

	for (;;) {
		nr = unwind_eh_frame(regs, &trace);
		if (nr < 0)
			return false;
		if (trace.end == BPF_UNWIND_WHOLE || current->flags & PF_EXITING ||
		    fatal_signal_pending(current) || time_after(jiffies, deadline))
			break;

		err = -EFAULT;
		if (trace.unreadable && trace.unreadable != last_mapped)
			err = try_stack_fault(trace.unreadable);

		if (!err)
			last_mapped = trace.unreadable;
		else if (err == -EAGAIN || trace.tables_due)
			schedule_timeout_killable(1);
		else
			break;
	}

	stack->nr = nr;
	return true;
}

#ifdef CONFIG_SYSCTL
static const struct ctl_table eh_frame_sysctls[] = {
	{
		.procname	= "unwind_user_eh_frame",
		.data		= &unwind_eh_frame_key.key,
		.mode		= 0644,
		.proc_handler	= proc_do_static_key,
	},
};

static int __init eh_frame_sysctl_init(void)
{
	register_sysctl_init("kernel", eh_frame_sysctls);
	return 0;
}
late_initcall(eh_frame_sysctl_init);
#endif /* CONFIG_SYSCTL */
