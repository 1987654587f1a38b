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
enum unwind_end { END_WHOLE, END_FULL, END_NOT_RESIDENT, END_STOPPED };

enum unwind_method {
	BY_KFUNC = 1,
	BY_HELPER = 2,
	/* The kfunc and a stack map, with build IDs. */
	WITH_IDS = 4,
	BAD_CALLS = 8,
};

struct unwind_request {
	__s32 tid;
	__u32 context;
	__u32 methods;
	/* In bytes, for BY_KFUNC and BY_HELPER. */
	__u32 size;
	/* Each stack counts it down. */
	__u32 stacks_left;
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
	__s64 ids_bytes, stack_id;
	struct bpf_stack_build_id ids[UNWIND_FRAMES];
	__s64 bad_flags, bad_size, other_task;
};

/* Of BY_KFUNC, over all stacks. */
struct unwind_totals {
	__u64 stacks, whole, frames, nanoseconds;
};

#endif
