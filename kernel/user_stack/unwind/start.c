// SPDX-License-Identifier: GPL-2.0
/*
 * Starts the unwinder on a user stack.
 */
#include <linux/mm.h>
#include <linux/sched/task_stack.h>
#include <linux/sysctl.h>
#include <linux/unwind_eh_frame.h>
#include <linux/uprobes.h>
#include <asm/unwind_eh_frame.h>

DEFINE_STATIC_KEY_FALSE(unwind_eh_frame_key);
atomic_t unwind_eh_frame_programs __read_mostly;

static void start_at_uprobe(struct unwind_eh_frame_start *start, struct task_struct *task)
{
#ifdef CONFIG_UPROBES
	struct uprobe_task *utask = task->utask;

	if (likely(!utask))
		return;

	/* A probed instruction is about to run from its copy. */
	if (utask->active_uprobe && start->pc == utask->xol_vaddr)
		start->pc = utask->vaddr;

	/* The trampoline starts the page that holds those copies. */
	start->uretprobe_trampoline = uprobe_mm_trampoline_vaddr(task->mm);
	if ((start->pc & PAGE_MASK) == start->uretprobe_trampoline)
		start->in_uprobe_code = true;
#endif
}

struct uretprobe_search {
	u64 sp;
	bool exact;
	u64 found;
};

/*
 * The list also has frames that longjmp() has left. They lie lower on the stack,
 * so take the lowest that does not.
 */
static int find_uretprobe(struct task_struct *task, void *arg)
{
#ifdef CONFIG_UPROBES
	struct uretprobe_search *search = arg;
	struct return_instance *ri, *found = NULL;
	const u64 sp = search->sp;

	if ((task != current && task_curr(task)) || !task->utask)
		return 0;

	/* Only the task changes its list, and it unlinks an entry before freeing it. */
	for (ri = READ_ONCE(task->utask->return_instances); ri; ri = ri->next) {
		if (ri->stack + ARCH_UNWIND_CALL_BYTES >= sp &&
		    (!found || ri->stack < found->stack))
			found = ri;
	}

	/* The address is taken before its entry is listed, and another entry must not stand in. */
	if (found && (!search->exact || found->stack + ARCH_UNWIND_CALL_BYTES == sp))
		search->found = found->orig_ret_vaddr;
#endif
	return 0;
}

/*
 * Returns the return address that a uretprobe took from the frame of @task whose caller
 * has the stack pointer @sp, or 0. Unless it is @exact, @sp is a lower bound.
 * Any context if @task is current, and otherwise one that can take its run queue's lock.
 */
u64 unwind_eh_frame_uretprobe_return(struct task_struct *task, u64 sp, bool exact)
{
	struct uretprobe_search search = { .sp = sp, .exact = exact };

	if (task == current)
		find_uretprobe(task, &search);
	else
		task_call_func(task, find_uretprobe, &search);
	return search.found;
}

static __always_inline bool prepare_start(struct unwind_eh_frame_start *start,
					  struct task_struct *task, struct pt_regs *regs)
{
	if (!task->mm || !arch_unwind_eh_frame_supports(task, regs))
		return false;

	/* The architecture sets the other fields. Clearing the registers first would be dear. */
	start->address_mask = U64_MAX;
	start->uretprobe_trampoline = U64_MAX;
	start->signal_trampoline = U64_MAX;
	start->at_function_entry = false;
	start->in_uprobe_code = false;
	start->breakpoint = 0;
	arch_unwind_eh_frame_start(start, task, regs);
	start_at_uprobe(start, task);
	return true;
}

/*
 * Describes the innermost user frame of a @task that is current, or cannot run meanwhile.
 * Returns false for a 32-bit task.
 */
bool unwind_eh_frame_prepare(struct unwind_eh_frame_start *start, struct task_struct *task)
{
	return prepare_start(start, task, task_pt_regs(task));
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
	struct unwind_eh_frame_start start __uninitialized;

	if (!prepare_start(&start, current, regs))
		return -EOPNOTSUPP;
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
