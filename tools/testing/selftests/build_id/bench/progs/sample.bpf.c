// SPDX-License-Identifier: GPL-2.0
#include <stdbool.h>
#include "sample.h"
#include <bpf/bpf_helpers.h>

#include "../../progs/nmi.h"

#define RAW BPF_F_USER_STACK
#define RESOLVED (BPF_F_USER_STACK | BPF_F_USER_BUILD_ID)

/* An interrupt's first frame is wherever the thread happened to be. */
#define SKIP_ONE 1

__u32 work;

__u32 depth;
long stack_bytes;
struct bpf_stack_build_id stack[FRAMES_MAX];

__u64 chain_head;
__u32 sample_count;
struct taken samples[SAMPLES_KEPT];

SEC("raw_tp")
int on_signal(struct bpf_raw_tracepoint_args *ctx)
{
	__u64 frames = depth;

	if (frames > FRAMES_MAX)
		return 0;
	if (work == WORK_WALK)
		stack_bytes = bpf_get_stack(ctx, stack, frames * sizeof(__u64), RAW);
	else if (work == WORK_LOOKUP)
		stack_bytes = bpf_get_stack(ctx, stack, frames * sizeof(stack[0]), RESOLVED);
	return 0;
}

/* Counts only while the thread is on the forged chain, whose frames are known. */
static __always_inline void take_sample(void *ctx)
{
	struct taken *sample = &samples[sample_count % SAMPLES_KEPT];
	__u64 head;

	if (bpf_get_stack(ctx, &head, sizeof(head), RAW | SKIP_ONE) <= 0 || head != chain_head)
		return;
	if (work >= WORK_LOOKUP)
		bpf_get_stack(ctx, sample->lookups[0], sizeof(sample->lookups[0]),
			      RESOLVED | SKIP_ONE);
	if (work >= WORK_TWO_LOOKUPS)
		bpf_get_stack(ctx, sample->lookups[1], sizeof(sample->lookups[1]),
			      RESOLVED | SKIP_ONE);
	if (work >= WORK_LOOKUP)
		__sync_fetch_and_add(&sample_count, 1);
}

SEC("perf_event")
int on_timer(void *ctx)
{
	take_sample(ctx);
	return 0;
}

SEC("raw_tp")
int on_nmi(struct bpf_raw_tracepoint_args *ctx)
{
	if (is_nmi(ctx))
		take_sample(ctx);
	return 0;
}

char LICENSE[] SEC("license") = "GPL";
