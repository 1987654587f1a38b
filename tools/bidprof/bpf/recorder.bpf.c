// SPDX-License-Identifier: GPL-2.0
/*
 * The recorder's BPF object, and its programs for timers and probes.
 *
 * The verifier takes most of the time that a recording needs to start, in proportion
 * to the number of instructions, dead ones too. So most loops are not unrolled.
 */
#include "follow.h"
#include "pacing.h"
#include "stacks.h"
#include "symbols.h"
#include "threads.h"
#include "waits.h"

#ifdef __TARGET_ARCH_x86
#include <linux/bpf_perf_event.h>
#endif

char LICENSE[] SEC("license") = "GPL";

/* Unused. The skeleton declares a type for Rust only if a global variable has that type. */
enum frame_flag a_frame_flag;
enum frame_layout a_frame_layout;
enum frame_method a_frame_method;
enum kfunc a_kfunc;
enum limit a_limit;
enum record_kind a_record_kind;
enum sample_kind a_sample_kind;
enum stack_end a_stack_end;
struct pace *a_pace;
struct ring *a_ring;
struct sample *a_sample;
struct thread *a_thread;
struct user_frame *a_user_frame;

static __always_inline int record(void *ctx, bool is_probe, __u32 count, bool in_user_mode)
{
	struct task_struct *task = bpf_get_current_task_btf();
	__u32 pid = pid_of(task);

	/* A probe on bidprof's own work would cause more work, and so more hits. */
	if (!pid || (is_probe && pid == settings.own_pid) || !should_record(task))
		return 0;
	if (settings.wall && !has_waits(task, pid))
		return 0;
	send_stack(ctx, task, pid, SAMPLE_RUNNING, is_probe ? bpf_get_attach_cookie(ctx) : 0, count,
		   in_user_mode);
	return 0;
}

/* Always false outside x86. That only costs a walk of the kernel stack that finds nothing. */
static __always_inline bool interrupted_user_mode(void *ctx)
{
#ifdef __TARGET_ARCH_x86
	return ((struct bpf_perf_event_data *)ctx)->regs.cs & 3;
#else
	return false;
#endif
}

/*
 * Interrupts by cycles come at uneven times, so for those the cookie is the sampling period,
 * and pacing.h counts the periods of CPU time since the last sample. For a timer it is 0.
 */
SEC("perf_event")
int on_tick(void *ctx)
{
	__u64 period = bpf_get_attach_cookie(ctx);
	__u32 count = period ? take_due_samples(bpf_get_current_task_btf(), period) : 1;

	return count ? record(ctx, false, count, interrupted_user_mode(ctx)) : 0;
}

SEC("kprobe")
int on_probe(void *ctx)
{
	return record(ctx, true, 1, false);
}

SEC("tracepoint")
int on_tracepoint(void *ctx)
{
	return record(ctx, true, 1, false);
}
