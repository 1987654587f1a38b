// SPDX-License-Identifier: GPL-2.0
/*
 * A kfunc for the unwinder in kernel/user_stack/unwind/.
 */
#include <linux/bpf.h>
#include <linux/btf.h>
#include <linux/btf_ids.h>
#include <linux/build_id_rust.h>
#include <linux/perf_event.h>
#include <linux/sched/task_stack.h>
#include <linux/unwind_eh_frame.h>

__bpf_kfunc_start_defs();

/**
 * bpf_unwind_user_stack - unwind the current task's user stack by .eh_frame
 * @buf: receives the frames, innermost first; the rest of it is left alone
 * @buf__sz: the size of @buf, a multiple of the size of a frame
 * @flags: what a frame is: 0 for a u64 address, BPF_F_USER_BUILD_ID for a
 *         struct bpf_stack_build_id, or BPF_UNWIND_F_FRAMES for a struct bpf_user_frame
 * @end: set to an enum bpf_unwind_end
 *
 * Never sleeps, and works whatever kernel.unwind_user_eh_frame says. It stores at
 * most kernel.perf_event_max_stack frames.
 *
 * Return: the bytes stored, -EINVAL (@flags or @buf__sz), -EFAULT (there is no user
 * stack) or -EOPNOTSUPP (a 32-bit task, for which bpf_get_stack() works).
 */
__bpf_kfunc int bpf_unwind_user_stack(void *buf, u32 buf__sz, u64 flags, u32 *end)
{
	struct unwind_eh_frame_trace trace = { .first = buf, .stride = sizeof(u64) };
	int nr;

	BTF_TYPE_EMIT(struct bpf_user_frame);
	BTF_TYPE_EMIT(enum bpf_unwind_method);
	BTF_TYPE_EMIT(enum bpf_user_frame_flags);

	*end = BPF_UNWIND_STOPPED;
	if (flags == BPF_UNWIND_F_FRAMES) {
		trace.records = true;
		trace.stride = sizeof(struct bpf_user_frame);
	} else if (flags == BPF_F_USER_BUILD_ID) {
		trace.first += offsetof(struct bpf_stack_build_id, ip);
		trace.stride = sizeof(struct bpf_stack_build_id);
	} else if (flags) {
		return -EINVAL;
	}
	if (buf__sz % trace.stride)
		return -EINVAL;
	if (!is_user_task(current) || !user_mode(task_pt_regs(current)))
		return -EFAULT;

	scoped_guard(preempt_notrace) {
		if (perf_guest_state())
			return -EFAULT;
	}

	trace.room = min_t(u32, buf__sz / trace.stride, READ_ONCE(sysctl_perf_event_max_stack));
	nr = unwind_eh_frame(task_pt_regs(current), &trace);
	if (nr < 0)
		return nr;

	if (flags == BPF_F_USER_BUILD_ID)
		build_id_resolve_stack(buf, nr, true, false);
	if (trace.records || trace.end < BPF_UNWIND_STOPPED)
		*end = trace.end;
	return nr * trace.stride;
}

__bpf_kfunc_end_defs();

BTF_KFUNCS_START(unwind_user_kfunc_ids)
BTF_ID_FLAGS(func, bpf_unwind_user_stack)
BTF_KFUNCS_END(unwind_user_kfunc_ids)

static const struct btf_kfunc_id_set unwind_user_kfunc_set = {
	.owner = THIS_MODULE,
	.set = &unwind_user_kfunc_ids,
};

static int __init unwind_user_kfunc_init(void)
{
	/* Tracepoint, perf event and LSM programs share the first hook. */
	return register_btf_kfunc_id_set(BPF_PROG_TYPE_TRACING, &unwind_user_kfunc_set) ?:
	       register_btf_kfunc_id_set(BPF_PROG_TYPE_KPROBE, &unwind_user_kfunc_set);
}
late_initcall(unwind_user_kfunc_init);
