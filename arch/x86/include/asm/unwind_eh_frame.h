/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _ASM_X86_UNWIND_EH_FRAME_H
#define _ASM_X86_UNWIND_EH_FRAME_H

#include <linux/sched/task_stack.h>
#include <linux/unwind_eh_frame.h>
#include <linux/uprobes.h>
#include <asm/stacktrace.h>

#ifdef CONFIG_UNWIND_USER_EH_FRAME

/* What the NMI that this CPU is serving has interrupted, or NULL. */
DECLARE_PER_CPU(struct pt_regs *, unwind_nmi_regs);

static __always_inline void unwind_set_nmi_regs(struct pt_regs *regs)
{
	raw_cpu_write(unwind_nmi_regs, regs);
}

/* A call pushes the return address. */
#define ARCH_UNWIND_CALL_BYTES	8

static inline bool arch_unwind_eh_frame_supports(struct task_struct *task, struct pt_regs *regs)
{
	return user_64bit_mode(regs) && !test_tsk_thread_flag(task, TIF_ADDR32);
}

/* Only an NMI can come while the entry code is filling or emptying task_pt_regs(). */
static inline bool user_regs_are_saved(void)
{
	struct pt_regs *nmi = raw_cpu_read(unwind_nmi_regs);
	struct stack_info info;

	if (!nmi || user_mode(nmi))
		return true;
	if (nmi->sp > (unsigned long)task_pt_regs(current) &&
	    nmi->sp <= task_top_of_stack(current) + TOP_OF_KERNEL_STACK_PADDING)
		return false;

	/* On the entry stack or an IST stack, they may not have been copied over yet. */
	return !ip_within_syscall_gap(nmi) &&
	       get_stack_info_noinstr((unsigned long *)nmi->sp, current, &info) &&
	       (info.type == STACK_TYPE_TASK || info.type == STACK_TYPE_IRQ);
}

static inline void arch_unwind_note_uprobe(struct unwind_eh_frame_start *start,
					   struct task_struct *task)
{
#ifdef CONFIG_UPROBES
	static const u8 endbr64[] = { 0xf3, 0x0f, 0x1e, 0xfa };
	const u8 push_rbp = 0x55;
	struct arch_uprobe *hit = task->utask ? task->utask->auprobe : NULL;

	if (hit) {
		/* is_uprobe_at_func_entry() is for current, and may not know endbr64. */
		start->at_function_entry = hit->insn[0] == push_rbp ||
					   !memcmp(hit->insn, endbr64, sizeof(endbr64));
		return;
	}

	/*
	 * Between a breakpoint and its handler, the ip is past an instruction that has
	 * not run. Nothing tells that from the time after a one-byte instruction has.
	 */
	if (mm_flags_test(MMF_HAS_UPROBES, task->mm))
		start->breakpoint = UPROBE_SWBP_INSN;
#endif
}

static inline void arch_unwind_eh_frame_start(struct unwind_eh_frame_start *start,
					      struct task_struct *task, struct pt_regs *regs)
{
	start->regs[0] = regs->ax;
	start->regs[1] = regs->dx;
	start->regs[2] = regs->cx;
	start->regs[3] = regs->bx;
	start->regs[4] = regs->si;
	start->regs[5] = regs->di;
	start->regs[6] = regs->bp;
	start->regs[7] = regs->sp;
	start->regs[8] = regs->r8;
	start->regs[9] = regs->r9;
	start->regs[10] = regs->r10;
	start->regs[11] = regs->r11;
	start->regs[12] = regs->r12;
	start->regs[13] = regs->r13;
	start->regs[14] = regs->r14;
	start->regs[15] = regs->r15;
	start->pc = regs->ip;
	start->saved = user_regs_are_saved();
	arch_unwind_note_uprobe(start, task);
}

#else

static __always_inline void unwind_set_nmi_regs(struct pt_regs *regs) { }

#endif /* CONFIG_UNWIND_USER_EH_FRAME */

#endif /* _ASM_X86_UNWIND_EH_FRAME_H */
