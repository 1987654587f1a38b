/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Unwinding user stacks by .eh_frame; see Documentation/bpf/build_id/unwinding.rst.
 */
#ifndef _LINUX_UNWIND_EH_FRAME_H
#define _LINUX_UNWIND_EH_FRAME_H

#include <linux/buildid.h>
#include <linux/jump_label.h>
#include <linux/pagemap.h>
#include <linux/sched.h>

struct unwind_user_state;

/* A flag of bpf_unwind_user_stack(): each frame is a struct bpf_user_frame. */
#define BPF_UNWIND_F_FRAMES	BIT_ULL(32)

/**
 * enum bpf_unwind_end - why a stack ended
 * @BPF_UNWIND_WHOLE: it reached the start of its thread, and no step was a guess
 * @BPF_UNWIND_NO_ROOM: the buffer is full
 * @BPF_UNWIND_NOT_RESIDENT: the last frame's tables are not in memory yet
 * @BPF_UNWIND_STOPPED: another reason. Without BPF_UNWIND_F_FRAMES, it stands for
 *	those below too.
 * @BPF_UNWIND_GAP: it reached the start of its thread, but a step was a guess
 * @BPF_UNWIND_BUSY: a lock was taken, or the file or the mapping was changing
 * @BPF_UNWIND_NO_RULE: the last frame has no FDE, no frame pointer, and code that
 *	cannot be followed
 * @BPF_UNWIND_BAD_TABLES: its tables are damaged or too costly
 * @BPF_UNWIND_UNREADABLE: the stack is not in memory
 * @BPF_UNWIND_NO_REGISTERS: the user registers are being changed, so there are no frames
 * @BPF_UNWIND_RAN: the task woke or slept during every try. This and the reasons below
 *	are only for another task, and come with no frames.
 * @BPF_UNWIND_KERNEL_THREAD: it has no user program
 * @BPF_UNWIND_EXITED: it is exiting, or a zombie
 * @BPF_UNWIND_COMPAT: it is a 32-bit task
 * @BPF_UNWIND_IN_EXECVE: it has left one program, and not yet started the next
 */
enum bpf_unwind_end {
	BPF_UNWIND_WHOLE,
	BPF_UNWIND_NO_ROOM,
	BPF_UNWIND_NOT_RESIDENT,
	BPF_UNWIND_STOPPED,
	BPF_UNWIND_GAP,
	BPF_UNWIND_BUSY,
	BPF_UNWIND_NO_RULE,
	BPF_UNWIND_BAD_TABLES,
	BPF_UNWIND_UNREADABLE,
	BPF_UNWIND_NO_REGISTERS,
	BPF_UNWIND_RAN,
	BPF_UNWIND_KERNEL_THREAD,
	BPF_UNWIND_EXITED,
	BPF_UNWIND_COMPAT,
	BPF_UNWIND_IN_EXECVE,
};

/**
 * enum bpf_unwind_method - how a frame was found from the one before it
 * @BPF_UNWIND_BY_REGISTERS: it is the first
 * @BPF_UNWIND_BY_TABLES: by an FDE, or by a signal frame
 * @BPF_UNWIND_BY_CODE: by following the code to its return
 * @BPF_UNWIND_BY_FRAME_POINTER: by a frame pointer that is shown to be that frame's own
 * @BPF_UNWIND_BY_GUESS: by a frame pointer that may be an outer frame's, so callers
 *	may be missing between the two frames
 */
enum bpf_unwind_method {
	BPF_UNWIND_BY_REGISTERS,
	BPF_UNWIND_BY_TABLES,
	BPF_UNWIND_BY_CODE,
	BPF_UNWIND_BY_FRAME_POINTER,
	BPF_UNWIND_BY_GUESS,
};

/**
 * enum bpf_user_frame_flags - what else is known about a frame
 * @BPF_USER_FRAME_HAS_BUILD_ID: without it, the ID and the offset are zero
 * @BPF_USER_FRAME_EXACT_IP: the address follows no call, so it is symbolized as it
 *	is: an interrupted instruction, a signal trampoline or the start of a fiber
 * @BPF_USER_FRAME_SP_IS_BOUND: the stack pointer is only a lower bound (arm64)
 * @BPF_USER_FRAME_TABLES_UNREAD: this frame's tables were not in memory
 */
enum bpf_user_frame_flags {
	BPF_USER_FRAME_HAS_BUILD_ID	= 1 << 0,
	BPF_USER_FRAME_EXACT_IP		= 1 << 1,
	BPF_USER_FRAME_SP_IS_BOUND	= 1 << 2,
	BPF_USER_FRAME_TABLES_UNREAD	= 1 << 3,
};

/**
 * struct bpf_user_frame - one frame of a user stack
 * @ip: its address
 * @sp: its stack pointer
 * @offset: the file offset of @ip
 * @build_id: the ID of that file, padded with zeros
 * @method: an enum bpf_unwind_method
 * @flags: a set of enum bpf_user_frame_flags
 */
struct bpf_user_frame {
	u64 ip;
	u64 sp;
	u64 offset;
	u8 build_id[BUILD_ID_SIZE_MAX];
	u16 method;
	u16 flags;
};

/**
 * struct unwind_eh_frame_start - the state of a task's innermost user frame
 * @regs: the general registers, by their DWARF numbers
 * @pc: the next instruction
 * @address_mask: clears the signature of a return address
 * @uretprobe_trampoline: what uretprobes put in place of return addresses, or all ones
 * @signal_trampoline: where signal handlers return to, if that has no FDE; or all ones
 * @saved: false if the registers or the page tables are not current's at this moment
 * @at_function_entry: a uprobe has been hit at a function's first instruction
 * @in_uprobe_code: @pc is in code that uprobes made or changed, which no table describes
 * @breakpoint: unless this is 0, the same goes for a @pc that follows such a byte
 */
struct unwind_eh_frame_start {
	u64 regs[IS_ENABLED(CONFIG_X86) ? 16 : 32];
	u64 pc;
	u64 address_mask;
	u64 uretprobe_trampoline;
	u64 signal_trampoline;
	bool saved;
	bool at_function_entry;
	bool in_uprobe_code;
	u8 breakpoint;
};

/**
 * struct unwind_eh_frame_trace - where a stack goes, and how it ended
 * @first: where the first frame goes. It need not be aligned.
 * @stride: the bytes from each frame to the next
 * @room: the most frames to store
 * @records: a frame is a struct bpf_user_frame, not a u64 address
 * @tables_pending: set if tables that were missing will soon have been read
 * @end: set to why the stack ended
 * @unreadable_address: set to the user address whose absence from memory ended the stack, or 0
 */
struct unwind_eh_frame_trace {
	void *first;
	u32 stride;
	u32 room;
	bool records;
	bool tables_pending;
	enum bpf_unwind_end end;
	u64 unreadable_address;
};

/**
 * struct unwind_stack_faults - the page faults for one stack, of which each address gets one
 * @requested: the last address that was asked for, or 0
 * @was_pending: its fault had not ended when the last walk began
 */
struct unwind_stack_faults {
	u64 requested;
	bool was_pending;
};

/* Defined and documented in kernel/user_stack/unwind/ffi.rs */
u32 unwind_eh_frame_walk(const struct unwind_eh_frame_start *start,
			 struct unwind_eh_frame_trace *trace);

#ifdef CONFIG_UNWIND_USER_EH_FRAME

/* Defined in kernel/events/callchain.c */
bool perf_callchains_in_use(void);

/* Defined in kernel/events/uprobes.c */
unsigned long uprobe_mm_trampoline_vaddr(struct mm_struct *mm);

/* Defined in kernel/user_stack/unwind/start.c */
DECLARE_STATIC_KEY_FALSE(unwind_eh_frame_key);
extern atomic_t unwind_eh_frame_programs;

int unwind_eh_frame(struct pt_regs *regs, struct unwind_eh_frame_trace *trace);
int unwind_eh_frame_addresses(struct pt_regs *regs, void *addresses, u32 room);
bool unwind_eh_frame_prepare(struct unwind_eh_frame_start *start, struct task_struct *task);
u64 unwind_eh_frame_uretprobe_return(struct task_struct *task, u64 sp, bool exact);

/* Defined in kernel/user_stack/unwind/stack_fault.c */
void unwind_stack_faults_before_walk(struct unwind_stack_faults *faults, struct mm_struct *mm);
bool unwind_stack_faults_request(struct unwind_stack_faults *faults, struct mm_struct *mm,
				 u64 addr);

/* Defined in kernel/user_stack/unwind/deferred.c */
int unwind_user_next_eh_frame(struct unwind_user_state *state);

/* Defined in kernel/user_stack/unwind/page_cache.c */
void unwind_eh_frame_watch(struct inode *inode);
bool unwind_eh_frame_is_watched(const struct inode *inode);
bool unwind_eh_frame_was_requested(const struct inode *inode);
bool unwind_eh_frame_note_miss(struct file *file, bool *first);
bool unwind_eh_frame_wants_tables(const struct inode *inode);
bool unwind_eh_frame_needs_pages(struct file *file);
void __unwind_eh_frame_folio_changed(struct address_space *mapping);

/* Is kernel.unwind_user_eh_frame set? */
static __always_inline bool unwind_eh_frame_enabled(void)
{
	return static_branch_unlikely(&unwind_eh_frame_key);
}

/* Is there a profiler whose stacks this unwinds? */
static inline bool unwind_eh_frame_in_use(void)
{
	return atomic_read(&unwind_eh_frame_programs) ||
	       (unwind_eh_frame_enabled() && perf_callchains_in_use());
}

/* A BPF program that calls bpf_unwind_user_stack() is being loaded. */
static inline void unwind_eh_frame_get(void)
{
	atomic_inc(&unwind_eh_frame_programs);
}

static inline void unwind_eh_frame_put(void)
{
	atomic_dec(&unwind_eh_frame_programs);
}

/* Brackets changes to current's user registers that make sense only together. */
static __always_inline void unwind_eh_frame_regs_changing(bool changing)
{
	/* An interrupt on this CPU may read the flag and the registers. */
	barrier();
	current->stale_user_regs = changing;
	barrier();
}

/* A folio has just left @mapping or changed. */
static inline void unwind_eh_frame_folio_changed(struct address_space *mapping)
{
	if (unlikely(test_bit(AS_UNWIND_RULES, &mapping->flags)))
		__unwind_eh_frame_folio_changed(mapping);
}

#else /* !CONFIG_UNWIND_USER_EH_FRAME */

static inline bool unwind_eh_frame_enabled(void) { return false; }
static inline void unwind_eh_frame_get(void) { }
static inline void unwind_eh_frame_put(void) { }
static inline void unwind_eh_frame_regs_changing(bool changing) { }
static inline void unwind_eh_frame_folio_changed(struct address_space *mapping) { }
static inline bool unwind_eh_frame_needs_pages(struct file *file) { return false; }

static inline int unwind_eh_frame_addresses(struct pt_regs *regs, void *addresses, u32 room)
{
	return -EOPNOTSUPP;
}

static inline int unwind_user_next_eh_frame(struct unwind_user_state *state)
{
	return -EOPNOTSUPP;
}

#endif /* CONFIG_UNWIND_USER_EH_FRAME */

#endif /* _LINUX_UNWIND_EH_FRAME_H */
