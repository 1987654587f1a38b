// SPDX-License-Identifier: GPL-2.0
/* Takes one stack on request, in any context, and can stop a task at a tracepoint. */
#include <stdbool.h>
#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>

#include "capture.h"
#include "nmi.h"

/* Below the limits of the RCU stall and soft lockup detectors. */
#define MAX_HOLD_NS (15 * 1000000000ULL)
#define MAX_LOOPS (8 * 1024 * 1024)

struct {
	__uint(type, BPF_MAP_TYPE_STACK_TRACE);
	__uint(map_flags, BPF_F_STACK_BUILD_ID);
	__uint(max_entries, 4096);
	__type(key, __u32);
	__uint(value_size, STACK_MAP_FRAMES * sizeof(struct bpf_stack_build_id));
} stacks SEC(".maps");

struct capture_request request;
__u32 state;
__u32 done;
struct capture_result results[2];

/* The same stack as plain addresses. */
__u64 ips[CAPTURE_MAX_FRAMES];
__s64 ips_ret;

__s64 find_vma_ret;
__u32 nested_lookups;

__s32 hold_tid;
__u32 hold_state;

static __always_inline bool is_current(__s32 tid)
{
	char name[sizeof("kworker")];

	if (tid != ANY_WORKER)
		return (__s32)bpf_get_current_pid_tgid() == tid;
	bpf_get_current_comm(name, sizeof(name));
	return !bpf_strncmp(name, sizeof(name), "kworker");
}

static __always_inline void look_up(void *ctx, struct capture_result *result, bool sleepable)
{
	const __u32 size = CAPTURE_MAX_FRAMES * sizeof(struct bpf_stack_build_id);
	void *buffer = result->buffer + (request.misalign & MAX_MISALIGN);
	__u64 flags = request.flags | BPF_F_USER_BUILD_ID;

	if (request.helper == GET_STACK)
		result->ret = bpf_get_stack(ctx, buffer, size, flags);
	else if (request.helper == GET_TASK_STACK)
		result->ret = bpf_get_task_stack(bpf_get_current_task_btf(), buffer, size, flags);
	else if (!sleepable)
		result->ret = bpf_get_stackid(ctx, &stacks, request.flags);
}

static long ignore_vma(void *task, void *vma, void *data)
{
	return 0;
}

static __always_inline int capture(void *ctx, enum context context, bool sleepable)
{
	const __u64 walk_flags = BPF_F_USER_STACK | BPF_F_SKIP_FIELD_MASK;

	if (state != CAPTURE_ARMED || request.context != context || !is_current(request.tid) ||
	    __sync_val_compare_and_swap(&state, CAPTURE_ARMED, CAPTURE_RUNNING) != CAPTURE_ARMED)
		return 0;

	ips_ret = bpf_get_stack(ctx, ips, sizeof(ips), request.flags & walk_flags);
	if (request.first_ip && ips[0] != request.first_ip) {
		state = CAPTURE_ARMED;
		return 0;
	}
	look_up(ctx, &results[0], sleepable);
	if (request.twice)
		look_up(ctx, &results[1], sleepable);
	if (request.find_vma)
		find_vma_ret = bpf_find_vma(bpf_get_current_task_btf(), ips[0], ignore_vma, 0, 0);
	state = CAPTURE_IDLE;
	__sync_lock_test_and_set(&done, 1);
	return 0;
}

SEC("raw_tp")
int on_syscall(void *ctx)
{
	return capture(ctx, IN_SYSCALL, false);
}

SEC("raw_tp")
int on_syscall_sleepable(void *ctx)
{
	return capture(ctx, IN_SLEEPABLE_SYSCALL, true);
}

SEC("tp/syscalls/sys_enter_getppid")
int on_tracepoint(void *ctx)
{
	return capture(ctx, IN_TRACEPOINT, false);
}

SEC("raw_tp")
int on_raw_tracepoint(void *ctx)
{
	return capture(ctx, IN_RAW_TRACEPOINT, false);
}

SEC("perf_event")
int on_perf_event(void *ctx)
{
	enum context context = request.context;

	if (context != IN_TIMER && context != IN_TIMER_CALLCHAIN && context != IN_CYCLES)
		return 0;
	return capture(ctx, context, false);
}

SEC("raw_tp")
int on_nmi(struct bpf_raw_tracepoint_args *ctx)
{
	return is_nmi(ctx) ? capture(ctx, IN_NMI, false) : 0;
}

SEC("uprobe.s")
int on_uprobe(void *ctx)
{
	return capture(ctx, IN_SLEEPABLE, true);
}

/* Takes the second result from inside the first lookup. */
SEC("raw_tp")
int on_nested(void *ctx)
{
	if (state == CAPTURE_RUNNING && is_current(request.tid) && !nested_lookups++)
		look_up(ctx, &results[1], false);
	return 0;
}

static long hold_is_over(__u64 index, __u64 *deadline)
{
	return hold_state != HOLD_HELD || bpf_ktime_get_ns() > *deadline;
}

static long hold_a_while(__u64 index, __u64 *deadline)
{
	bpf_loop(MAX_LOOPS, hold_is_over, deadline, 0);
	return hold_is_over(0, deadline);
}

/* Keeps a task, and whatever locks it has, where it is until user space releases it. */
static __always_inline int hold(void)
{
	__u64 deadline;

	if (hold_state != HOLD_ARMED || !is_current(hold_tid) ||
	    __sync_val_compare_and_swap(&hold_state, HOLD_ARMED, HOLD_HELD) != HOLD_ARMED)
		return 0;
	deadline = bpf_ktime_get_ns() + MAX_HOLD_NS;
	bpf_loop(MAX_LOOPS, hold_a_while, &deadline, 0);
	__sync_val_compare_and_swap(&hold_state, HOLD_HELD, HOLD_EXPIRED);
	return 0;
}

SEC("raw_tp")
int hold_at_tracepoint(void *ctx)
{
	return hold();
}

SEC("kprobe")
int hold_in_function(void *ctx)
{
	return hold();
}

char LICENSE[] SEC("license") = "GPL";
