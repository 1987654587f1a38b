// SPDX-License-Identifier: GPL-2.0
/* Takes one task's user stack on request, by the kfunc and by the helpers, in any context. */
#include <stdbool.h>
#include "unwind.h"
#include <bpf/bpf_helpers.h>

#include "nmi.h"

#define TASK_INTERRUPTIBLE 1

int bpf_unwind_user_stack(void *buf, __u32 buf__sz, __u64 flags, __u32 *end) __ksym __weak;

struct task_struct {
	struct task_struct *real_parent;
} __attribute__((preserve_access_index));

struct {
	__uint(type, BPF_MAP_TYPE_STACK_TRACE);
	__uint(map_flags, BPF_F_STACK_BUILD_ID);
	__uint(max_entries, 16);
	__type(key, __u32);
	__uint(value_size, UNWIND_FRAMES * sizeof(struct bpf_stack_build_id));
} stacks SEC(".maps");

struct unwind_request request;
struct unwind_result result;
struct unwind_totals totals;

static __always_inline void make_bad_calls(void)
{
	struct task_struct *task = bpf_get_current_task_btf();
	__u64 buffer[2];
	__u32 end;

	result.bad_flags = bpf_unwind_user_stack(buffer, sizeof(buffer), 1ULL << 40, &end);
	result.bad_size = bpf_unwind_user_stack(buffer, sizeof(buffer) - 1, 0, &end);
	result.other_task = bpf_get_task_stack(task->real_parent, buffer, sizeof(buffer),
					       BPF_F_USER_STACK);
}

/* Looks at the innermost frames only. */
static __always_inline bool lacks_address(void)
{
	for (__u32 i = 0; i < 4; i++)
		if (i * sizeof(__u64) < result.kfunc.bytes &&
		    result.kfunc.at[i] == request.must_have)
			return false;
	return request.must_have;
}

static __always_inline void call_kfunc(void *ctx, __u64 size)
{
	__u32 end = 0;
	__u64 start;

	if (request.methods & BY_KFUNC) {
		start = bpf_ktime_get_ns();
		result.kfunc.bytes = bpf_unwind_user_stack(result.kfunc.at, size, 0, &end);
		result.kfunc.nanoseconds = bpf_ktime_get_ns() - start;
		result.end = end;
		if (result.kfunc.bytes > 0) {
			totals.stacks++;
			totals.whole += end == END_WHOLE;
			totals.lacking += lacks_address();
			totals.frames += (__u64)result.kfunc.bytes / sizeof(__u64);
			totals.nanoseconds += result.kfunc.nanoseconds;
		}
	}
	if (request.methods & WITH_IDS) {
		result.ids_bytes = bpf_unwind_user_stack(result.ids, sizeof(result.ids),
							 BPF_F_USER_BUILD_ID, &end);
		result.stack_id = bpf_get_stackid(ctx, &stacks,
						  BPF_F_USER_STACK | BPF_F_REUSE_STACKID);
	}
	if (request.methods & WITH_RECORDS) {
		result.records_bytes = bpf_unwind_user_stack(result.records, sizeof(result.records),
							     UNWIND_F_FRAMES, &end);
		result.records_end = end;
	}
	if (request.methods & BAD_CALLS)
		make_bad_calls();
}

static __always_inline bool is_requested(enum unwind_context context)
{
	return request.stacks_left && request.context == context &&
	       request.tid == (__s32)bpf_get_current_pid_tgid();
}

static __always_inline int take(void *ctx, enum unwind_context context)
{
	__u64 size = request.size, start;

	if (!is_requested(context) || size > sizeof(result.kfunc.at))
		return 0;
	if (bpf_ksym_exists(bpf_unwind_user_stack))
		call_kfunc(ctx, size);
	if (request.methods & BY_HELPER) {
		start = bpf_ktime_get_ns();
		result.helper.bytes = bpf_get_stack(ctx, result.helper.at, size, BPF_F_USER_STACK);
		result.helper.nanoseconds = bpf_ktime_get_ns() - start;
	}
	__sync_fetch_and_add(&request.stacks_left, -1);
	return 0;
}

SEC("?raw_tp/sys_enter")
int at_raw_tracepoint(void *ctx)
{
	return take(ctx, AT_RAW_TRACEPOINT);
}

SEC("?tp/syscalls/sys_enter_kill")
int at_tracepoint(void *ctx)
{
	return take(ctx, AT_TRACEPOINT);
}

SEC("?tp_btf/sys_enter")
int at_btf_tracepoint(void *ctx)
{
	return take(ctx, AT_BTF_TRACEPOINT);
}

SEC("?ksyscall/kill")
int at_kprobe(void *ctx)
{
	return take(ctx, AT_KPROBE);
}

SEC("?raw_tp/signal_generate")
int at_irqs_off(void *ctx)
{
	return take(ctx, AT_IRQS_OFF);
}

SEC("?perf_event")
int at_timer(void *ctx)
{
	return take(ctx, AT_TIMER);
}

SEC("?perf_event")
int at_cycles(void *ctx)
{
	return take(ctx, AT_CYCLES);
}

SEC("?uprobe")
int at_uprobe(void *ctx)
{
	return take(ctx, AT_UPROBE);
}

SEC("?raw_tp/sched_switch")
int at_switch(struct bpf_raw_tracepoint_args *ctx)
{
	const __u32 prev_state = ctx->args[3];

	if (is_requested(AT_SWITCH))
		result.was_asleep = prev_state & TASK_INTERRUPTIBLE;
	return take(ctx, AT_SWITCH);
}

SEC("?raw_tp/" NMI_TRACEPOINT)
int at_nmi(struct bpf_raw_tracepoint_args *ctx)
{
	return is_nmi(ctx) ? take(ctx, AT_NMI) : 0;
}

char LICENSE[] SEC("license") = "GPL";
