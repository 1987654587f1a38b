// SPDX-License-Identifier: GPL-2.0
/*
 * A kfunc for the unwinder in kernel/build_id/unwind/.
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
 * @flags: 0 for u64 addresses, or BPF_F_USER_BUILD_ID for struct bpf_stack_build_id
 * @end: set to why the stack ended: 0 it is whole, 1 there was no more room, 2 a
 *       file's tables are not in memory yet, 3 another reason
 *
 * Never sleeps, and works whatever kernel.unwind_user_eh_frame says. It stores at
 * most kernel.perf_event_max_stack frames.
 *
 * Return: the bytes stored, -EINVAL (@flags or @buf__sz), -EFAULT (there is no user
 * stack) or -EOPNOTSUPP (a 32-bit task, for which bpf_get_stack() works).
 */
__bpf_kfunc int bpf_unwind_user_stack(void *buf, u32 buf__sz, u64 flags, u32 *end)
{
	bool with_ids = flags & BPF_F_USER_BUILD_ID;
	u32 stride = with_ids ? sizeof(struct bpf_stack_build_id) : sizeof(u64);
	size_t ip_offset = with_ids ? offsetof(struct bpf_stack_build_id, ip) : 0;
	u32 room = min_t(u32, buf__sz / stride, READ_ONCE(sysctl_perf_event_max_stack));
	enum unwind_eh_frame_end why;
	int nr;

	*end = UNWIND_EH_FRAME_STOPPED;
	if (flags & ~BPF_F_USER_BUILD_ID || buf__sz % stride)
		return -EINVAL;
	if (!is_user_task(current) || !user_mode(task_pt_regs(current)))
		return -EFAULT;

	scoped_guard(preempt_notrace) {
		if (perf_guest_state())
			return -EFAULT;
	}

	unwind_eh_frame_note_use();
	nr = unwind_eh_frame(task_pt_regs(current), buf + ip_offset, stride, room, &why);
	if (nr < 0)
		return nr;

	if (with_ids)
		build_id_resolve_stack(buf, nr, current, false);
	*end = why;
	return nr * stride;
}

__bpf_kfunc_end_defs();

BTF_KFUNCS_START(unwind_user_kfunc_ids)
BTF_ID_FLAGS(func, bpf_unwind_user_stack)
BTF_KFUNCS_END(unwind_user_kfunc_ids)

/* Refuses nothing. Programs that start before the first sample need their tables too. */
static int unwind_user_kfunc_seen(const struct bpf_prog *prog, u32 kfunc_id)
{
	if (btf_id_set8_contains(&unwind_user_kfunc_ids, kfunc_id))
		unwind_eh_frame_note_use();
	return 0;
}

static const struct btf_kfunc_id_set unwind_user_kfunc_set = {
	.owner = THIS_MODULE,
	.set = &unwind_user_kfunc_ids,
	.filter = unwind_user_kfunc_seen,
};

static int __init unwind_user_kfunc_init(void)
{
	/* Tracepoint, perf event and LSM programs share the first hook. */
	return register_btf_kfunc_id_set(BPF_PROG_TYPE_TRACING, &unwind_user_kfunc_set) ?:
	       register_btf_kfunc_id_set(BPF_PROG_TYPE_KPROBE, &unwind_user_kfunc_set);
}
late_initcall(unwind_user_kfunc_init);
