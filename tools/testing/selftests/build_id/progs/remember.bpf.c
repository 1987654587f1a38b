// SPDX-License-Identifier: GPL-2.0
/* Lookups that follow each other, or interrupt each other, faster than capture.bpf.c's can. */
#include <stdbool.h>
#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>

#include "nmi.h"
#include "remember.h"

#define RESOLVED (BPF_F_USER_STACK | BPF_F_USER_BUILD_ID)
#define LOOKUPS_PER_CALL 8

__s32 tid;

__u64 freed_mm;

__u32 execs;
struct bpf_stack_build_id exec_frames[EXECS_MAX];

__u64 chain_head;
struct bpf_stack_build_id expected[NR_HALVES][HALF_FRAMES], got[NR_HALVES][HALF_FRAMES];
__u32 in_lookup, interruptions, unwalked;
__u32 wrong[NR_HALVES];

static __always_inline bool is_watched(void)
{
	return (__s32)bpf_get_current_pid_tgid() == tid;
}

SEC("raw_tp/exit_mmap")
int on_exit(struct bpf_raw_tracepoint_args *ctx)
{
	if (is_watched())
		freed_mm = ctx->args[0];
	return 0;
}

SEC("raw_tp/sched_process_exec")
int on_exec(void *ctx)
{
	if (is_watched())
		bpf_get_stack(ctx, &exec_frames[execs++ % EXECS_MAX], sizeof(exec_frames[0]),
			      RESOLVED);
	return 0;
}

/* Frame 0 is in chain_call(). */
static __always_inline bool look_up(void *ctx, enum half half)
{
	return bpf_get_stack(ctx, got[half], sizeof(got[half]),
			     RESOLVED | (1 + half * HALF_FRAMES)) > 0;
}

static __always_inline void judge(enum half half)
{
	for (int i = 0; i < HALF_FRAMES; i++) {
		const __u64 *a = (void *)&got[half][i], *b = (void *)&expected[half][i];

		wrong[half] += !!((a[0] ^ b[0]) | (a[1] ^ b[1]) | (a[2] ^ b[2]) | (a[3] ^ b[3]));
	}
}

static long look_up_in_task(__u64 index, void **ctx)
{
	__sync_lock_test_and_set(&in_lookup, 1);
	look_up(*ctx, IN_TASK);
	__sync_lock_test_and_set(&in_lookup, 0);
	judge(IN_TASK);
	return 0;
}

SEC("raw_tp/sys_enter")
int on_syscall(void *ctx)
{
	__u64 head;

	if (is_watched() && bpf_get_stack(ctx, &head, sizeof(head), BPF_F_USER_STACK | 1) > 0 &&
	    head == chain_head)
		bpf_loop(LOOKUPS_PER_CALL, look_up_in_task, &ctx, 0);
	return 0;
}

static __always_inline int interrupt(void *ctx)
{
	if (in_lookup && is_watched()) {
		/* An NMI in a context switch cannot walk the stack, and looks nothing up. */
		if (!look_up(ctx, IN_INTERRUPT)) {
			unwalked++;
			return 0;
		}
		judge(IN_INTERRUPT);
		interruptions++;
	}
	return 0;
}

SEC("perf_event")
int on_timer(void *ctx)
{
	return interrupt(ctx);
}

SEC("raw_tp")
int on_nmi(struct bpf_raw_tracepoint_args *ctx)
{
	return is_nmi(ctx) ? interrupt(ctx) : 0;
}

char LICENSE[] SEC("license") = "GPL";
