// SPDX-License-Identifier: GPL-2.0
/*
 * Starts the unwinder on current's user stack.
 */
#include <linux/mm.h>
#include <linux/sched/task_stack.h>
#include <linux/sysctl.h>
#include <linux/unwind_eh_frame.h>
#include <linux/uprobes.h>
#include <asm/unwind_eh_frame.h>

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
