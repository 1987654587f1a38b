/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Unwinding user stacks by .eh_frame; see Documentation/bpf/build_id/unwinding.rst.
 */
#ifndef _LINUX_UNWIND_EH_FRAME_H
#define _LINUX_UNWIND_EH_FRAME_H

#include <linux/jump_label.h>
#include <linux/pagemap.h>
#include <linux/sched.h>

struct unwind_stacktrace;

/* Why a stack ended. BPF programs see these values. */
enum unwind_eh_frame_end {
	UNWIND_EH_FRAME_WHOLE,
	UNWIND_EH_FRAME_NO_ROOM,
	UNWIND_EH_FRAME_NOT_RESIDENT,
	UNWIND_EH_FRAME_STOPPED,
};

/**
 * struct unwind_eh_frame_start - the state of current's innermost user frame
 * @regs: the general registers, by their DWARF numbers
 * @pc: the next instruction
 * @address_mask: clears the signature of a return address
 * @uretprobe_trampoline: what uretprobes put in place of return addresses, or all ones
 * @signal_trampoline: where signal handlers return to, if that has no FDE; or all ones
 * @will_wait: the caller waits for missing tables, and then tries again
 * @saved: false if the registers or the page tables are not current's at this moment
 * @at_function_entry: a uprobe has been hit at a function's first instruction
 * @in_uprobe_code: @pc is in code that uprobes made or changed, which no table describes
 */
struct unwind_eh_frame_start {
	u64 regs[IS_ENABLED(CONFIG_X86) ? 16 : 32];
	u64 pc;
	u64 address_mask;
	u64 uretprobe_trampoline;
	u64 signal_trampoline;
	bool will_wait;
	bool saved;
	bool at_function_entry;
	bool in_uprobe_code;
};

/* Defined and documented in kernel/build_id/unwind/ffi.rs */
u32 unwind_eh_frame_walk(const struct unwind_eh_frame_start *start, void *first, u32 stride,
			 u32 room, enum unwind_eh_frame_end *end, u64 *unreadable);
void unwind_eh_frame_read_tables(struct file *file, bool wait);
void unwind_eh_frame_forget(const struct inode *inode);

#ifdef CONFIG_UNWIND_USER_EH_FRAME

/* Defined in kernel/unwind/eh_frame.c */
DECLARE_STATIC_KEY_FALSE(unwind_eh_frame_key);

int unwind_eh_frame(struct pt_regs *regs, void *first, u32 stride, u32 room,
		    enum unwind_eh_frame_end *end);
bool unwind_eh_frame_faultable(struct unwind_stacktrace *trace, unsigned int room);
u64 unwind_eh_frame_uretprobe_return(u64 sp, bool exact);

/* Defined in kernel/unwind/eh_frame_tables.c */
void unwind_eh_frame_note_use(void);
bool unwind_eh_frame_is_watched(const struct inode *inode);
void unwind_eh_frame_request_tables(unsigned long addr);
bool unwind_eh_frame_await_tables(void);
void unwind_eh_frame_readahead(struct file *file, u64 start, u64 end, bool wait);
void __unwind_eh_frame_mmap(const struct vm_area_struct *vma);
void __unwind_eh_frame_folio_changed(const struct address_space *mapping);

/* Is kernel.unwind_user_eh_frame set? */
static __always_inline bool unwind_eh_frame_enabled(void)
{
	return static_branch_unlikely(&unwind_eh_frame_key);
}

static inline void unwind_eh_frame_task_init(struct task_struct *task)
{
	task->unwind_tables.queued = 0;
}

/* A VMA was just mapped. */
static inline void unwind_eh_frame_mmap(const struct vm_area_struct *vma)
{
	if (vma->vm_flags & VM_EXEC && vma->vm_file)
		__unwind_eh_frame_mmap(vma);
}

/* A folio has just left @mapping or changed, and the file may now read differently. */
static inline void unwind_eh_frame_folio_changed(const struct address_space *mapping)
{
	if (unlikely(test_bit(AS_UNWIND_RULES, &mapping->flags)))
		__unwind_eh_frame_folio_changed(mapping);
}

#else /* !CONFIG_UNWIND_USER_EH_FRAME */

static inline bool unwind_eh_frame_enabled(void) { return false; }
static inline void unwind_eh_frame_task_init(struct task_struct *task) { }
static inline void unwind_eh_frame_mmap(const struct vm_area_struct *vma) { }
static inline void unwind_eh_frame_folio_changed(const struct address_space *mapping) { }

static inline int unwind_eh_frame(struct pt_regs *regs, void *first, u32 stride, u32 room,
				  enum unwind_eh_frame_end *end)
{
	return -EOPNOTSUPP;
}

static inline bool unwind_eh_frame_faultable(struct unwind_stacktrace *trace, unsigned int room)
{
	return false;
}

#endif /* CONFIG_UNWIND_USER_EH_FRAME */

#endif /* _LINUX_UNWIND_EH_FRAME_H */
