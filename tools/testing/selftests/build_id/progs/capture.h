/* SPDX-License-Identifier: GPL-2.0 */
/* What capture.bpf.c and lib/capture.c share. */
#ifndef BUILD_ID_PROGS_CAPTURE_H
#define BUILD_ID_PROGS_CAPTURE_H

#include <linux/bpf.h>

#define CAPTURE_MAX_FRAMES 320
#define STACK_MAP_FRAMES 127
#define MAX_MISALIGN 7

/* In place of a thread ID: any workqueue thread. */
#define ANY_WORKER (-1)

enum context {
	IN_SYSCALL,		/* raw tracepoint sys_enter */
	IN_TRACEPOINT,		/* perf tracepoint sys_enter_getppid */
	IN_RAW_TRACEPOINT,	/* the one named in the request; by default sched_switch */
	IN_TIMER,
	IN_TIMER_CALLCHAIN,	/* perf has walked the stack already */
	IN_CYCLES,
	IN_NMI,
	IN_SLEEPABLE,		/* the uprobe in chain_probe() */
	IN_SLEEPABLE_SYSCALL,	/* sys_enter again, where only GET_TASK_STACK may sleep */
	NR_CONTEXTS,
};

enum helper {
	GET_STACK,
	GET_STACKID,
	GET_TASK_STACK,
	NR_HELPERS,
};

enum capture_state { CAPTURE_IDLE, CAPTURE_ARMED, CAPTURE_RUNNING };

struct capture_request {
	__s32 tid;
	__u32 context;
	__u32 helper;
	__u32 twice;
	__u32 misalign;
	__u32 find_vma;
	__u64 flags;
	/* Unless 0, stacks that start elsewhere are passed over. */
	__u64 first_ip;
};

struct capture_result {
	__s64 ret;
	__u8 buffer[CAPTURE_MAX_FRAMES * sizeof(struct bpf_stack_build_id) + MAX_MISALIGN];
};

enum hold_state { HOLD_IDLE, HOLD_ARMED, HOLD_HELD, HOLD_RELEASED, HOLD_EXPIRED };

#endif
