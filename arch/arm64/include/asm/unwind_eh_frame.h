/* SPDX-License-Identifier: GPL-2.0 */
#ifndef __ASM_UNWIND_EH_FRAME_H
#define __ASM_UNWIND_EH_FRAME_H

#include <linux/uaccess.h>
#include <linux/unwind_eh_frame.h>
#include <linux/uprobes.h>
#include <asm/pointer_auth.h>
#include <asm/ptrace.h>
#include <asm/vdso.h>

/* A call leaves the stack alone. */
#define ARCH_UNWIND_CALL_BYTES	0

static inline bool arch_unwind_eh_frame_supports(struct task_struct *task, struct pt_regs *regs)
{
	return !compat_user_mode(regs);
}

/* A probe or an NMI between switch_mm() and switch_to() would read the next task's stack. */
static inline bool own_page_tables_are_loaded(void)
{
	u64 table = read_sysreg(ttbr0_el1) & ~(GENMASK_ULL(63, 48) | BIT(0));

	/* With software PAN, each user access loads current's own. */
	return system_uses_ttbr0_pan() ||
	       table == phys_to_ttbr(virt_to_phys(current->mm->pgd));
}

/* Notes if a uprobe's handler is running for one of the instructions that functions start with. */
static inline void arch_unwind_note_uprobe(struct unwind_eh_frame_start *start,
					   struct task_struct *task, struct pt_regs *regs)
{
#ifdef CONFIG_UPROBES
	struct arch_uprobe *hit = task->utask ? task->utask->auprobe : NULL;
	const void __user *record = u64_to_user_ptr(regs->regs[29]);
	u32 insn = hit ? le32_to_cpu(hit->insn) : 0;
	u64 saved_lr;

	/* bti c; paciasp or pacibsp; stp x29, x30, [sp, #-N]! */
	start->at_function_entry = insn == 0xd503245f || (insn & ~0x40) == 0xd503233f ||
				   (insn & 0xffe07fff) == 0xa9a07bfd;

	/* sub sp, sp, #N also follows the setting up of a frame record, which then has x30. */
	if ((insn & 0xffc003ff) != 0xd10003ff)
		return;
	if (task != current)
		start->in_uprobe_code = true;
	else if (copy_from_user_nofault(&saved_lr, record + 8, 8) || saved_lr != regs->regs[30])
		start->at_function_entry = true;
#endif
}

static inline void arch_unwind_eh_frame_start(struct unwind_eh_frame_start *start,
					      struct task_struct *task, struct pt_regs *regs)
{
	memcpy(start->regs, regs->regs, sizeof(regs->regs));
	start->regs[31] = regs->sp;
	start->pc = regs->pc;
	start->saved = task != current || own_page_tables_are_loaded();
	start->address_mask = ~ptrauth_user_pac_mask();
	start->signal_trampoline = (u64)VDSO_SYMBOL(task->mm->context.vdso, sigtramp);
	arch_unwind_note_uprobe(start, task, regs);
}

#endif /* __ASM_UNWIND_EH_FRAME_H */
