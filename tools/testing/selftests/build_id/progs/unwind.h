/* SPDX-License-Identifier: GPL-2.0 */
/* What unwind.bpf.c shares with the programs that load it. */
#ifndef BUILD_ID_PROGS_UNWIND_H
#define BUILD_ID_PROGS_UNWIND_H

#include <linux/bpf.h>

#define UNWIND_FRAMES 127

enum unwind_context {
	AT_RAW_TRACEPOINT,
	AT_TRACEPOINT,
	AT_BTF_TRACEPOINT,
	AT_KPROBE,
	AT_IRQS_OFF,
	AT_TIMER,
	AT_CYCLES,
	AT_NMI,
	AT_UPROBE,
	/* When the task leaves its CPU, with the run queue locked. */
	AT_SWITCH,
	NR_UNWIND_CONTEXTS
};

/* What bpf_unwind_user_stack() stores in *end. */
enum unwind_end { END_WHOLE, END_FULL, END_NOT_RESIDENT, END_STOPPED, END_GAP };

#define UNWIND_F_FRAMES 0x100000000ULL

enum frame_method {
	FOUND_BY_REGISTERS, FOUND_BY_TABLES, FOUND_BY_CODE, FOUND_BY_FRAME_POINTER, FOUND_BY_GUESS
};

enum frame_flag { FRAME_HAS_BUILD_ID = 1, FRAME_EXACT_IP = 2, FRAME_TABLES_UNREAD = 8 };

/* The kernel's struct bpf_user_frame. */
struct user_frame {
	__u64 ip, sp, offset;
	unsigned char build_id[BPF_BUILD_ID_SIZE];
	__u16 method, flags;
};

enum unwind_method {
	BY_KFUNC = 1,
	BY_HELPER = 2,
	/* The kfunc and a stack map, with build IDs. */
	WITH_IDS = 4,
	BAD_CALLS = 8,
	WITH_RECORDS = 16,
};

struct unwind_request {
	__s32 tid;
	__u32 context;
	__u32 methods;
	/* In bytes, for BY_KFUNC and BY_HELPER. */
	__u32 size;
	/* Each stack counts it down. */
	__u32 stacks_left;
	/* If set, the totals count the stacks that lack this address. */
	__u64 must_have;
};

struct addresses {
	/* Or a negative errno. */
	__s64 bytes;
	__u64 nanoseconds;
	__u64 at[UNWIND_FRAMES];
};

struct unwind_result {
	struct addresses kfunc, helper;
	__u32 end;
	/* With AT_SWITCH: the task began a sleep, which it does only in a system call. */
	__u32 was_asleep;
	__s64 ids_bytes, stack_id;
	struct bpf_stack_build_id ids[UNWIND_FRAMES];
	__u32 records_end;
	__s64 records_bytes;
	struct user_frame records[UNWIND_FRAMES];
	__s64 bad_flags, bad_size, other_task;
};

/* Of BY_KFUNC, over all stacks. */
struct unwind_totals {
	__u64 stacks, whole, lacking, frames, nanoseconds;
};

#endif
