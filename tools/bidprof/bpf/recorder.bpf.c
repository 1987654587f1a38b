// SPDX-License-Identifier: GPL-2.0
/* The recorder's BPF object, and its programs for timers and probes. */
#include "follow.h"
#include "stacks.h"
#include "symbols.h"
#include "waits.h"

#ifdef __TARGET_ARCH_x86
#include <linux/bpf_perf_event.h>
#endif

char LICENSE[] SEC("license") = "GPL";

/* The skeleton has only the types that a global uses. */
enum limit a_limit;
enum sample_kind a_sample_kind;
enum stack_end a_stack_end;
struct ring *a_ring;
struct sample *a_sample;

static __always_inline int record(void *ctx, bool is_probe, bool in_user_mode)
{
	struct task_struct *task = bpf_get_current_task_btf();
	__u32 pid = pid_of(task);

	/* A probe on bidprof's own work would feed itself. */
	if (!pid || (is_probe && pid == settings.own_pid) || !is_recorded(task))
		return 0;
	send_stack(ctx, task, pid, SAMPLE_TAKEN, is_probe ? bpf_get_attach_cookie(ctx) : 0,
		   in_user_mode);
	return 0;
}

/* False where it is not known, which only costs a walk that finds nothing. */
static __always_inline bool interrupted_user_mode(void *ctx)
{
#ifdef __TARGET_ARCH_x86
	return ((struct bpf_perf_event_data *)ctx)->regs.cs & 3;
#else
	return false;
#endif
}

SEC("perf_event")
int on_tick(void *ctx)
{
	return record(ctx, false, interrupted_user_mode(ctx));
}

SEC("kprobe")
int on_probe(void *ctx)
{
	return record(ctx, true, false);
}

SEC("tracepoint")
int on_tracepoint(void *ctx)
{
	return record(ctx, true, false);
}
