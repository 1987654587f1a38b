// SPDX-License-Identifier: GPL-2.0
/*
 * The kfuncs of the unwinder in kernel/user_stack/.
 */
#include <linux/bpf.h>
#include <linux/btf.h>
#include <linux/btf_ids.h>
#include <linux/build_id_rust.h>
#include <linux/perf_event.h>
#include <linux/sched/mm.h>
#include <linux/sched/task_stack.h>
#include <linux/seq_file.h>
#include <linux/unwind_eh_frame.h>
#include <linux/user_peek.h>
#include <linux/user_stack_task.h>

static int peek_memory(struct mm_struct *mm, void *to, u32 size, unsigned long addr)
{
	while (size) {
		const u32 len = min_t(u32, size, PAGE_SIZE - offset_in_page(addr));
		const void *page;
		struct folio *folio = user_peek_folio(mm, addr, &page);

		if (page)
			memcpy(to, page + offset_in_page(addr), len);
		if (folio)
			folio_put(folio);
		if (!page)
			return -EFAULT;
		to += len;
		addr += len;
		size -= len;
	}
	return 0;
}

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

/**
 * bpf_unwind_task_stack - unwind any task's user stack, without waking or stopping it
 * @seq: the iterator's output, ``ctx->meta->seq``
 * @task: the task
 * @buf: receives a struct bpf_user_frame for each frame, innermost first
 * @buf__sz: the size of @buf, a multiple of the size of a frame
 * @end: set to an enum bpf_unwind_end, which also says why a task has no frames
 *
 * For sleepable task iterators. It stores at most kernel.perf_event_max_stack frames.
 *
 * Return: the bytes stored, -EINVAL (@buf__sz), -EACCES (whoever opened the iterator lacks
 * CAP_SYS_ADMIN), -EPERM (its reader may not trace @task) or -EINTR.
 */
__bpf_kfunc int bpf_unwind_task_stack(struct seq_file *seq, struct task_struct *task,
				      void *buf, u32 buf__sz, u32 *end)
{
	const u32 stride = sizeof(struct bpf_user_frame);
	u32 room = min_t(u32, buf__sz / stride, READ_ONCE(sysctl_perf_event_max_stack));
	int nr;

	*end = BPF_UNWIND_STOPPED;
	if (buf__sz % stride)
		return -EINVAL;
	nr = user_stack_of_task(seq->file, task, buf, room, end);
	return nr < 0 ? nr : nr * stride;
}

/**
 * bpf_peek_task_memory - copy any task's memory, with no lock and no page fault
 * @seq: the iterator's output, ``ctx->meta->seq``
 * @task: the task
 * @buf: receives the bytes, or zeros after an error
 * @buf__sz: how many
 * @address: the user address of the first
 *
 * For sleepable task iterators. Unlike bpf_copy_from_user_task(), it cannot hang on a
 * process that does.
 *
 * Return: 0, -EFAULT (a page is not mapped at this moment, or is device memory or secret
 * memory, or @task is exiting or in execve()), or -EACCES or -EPERM as for
 * bpf_unwind_task_stack().
 */
__bpf_kfunc int bpf_peek_task_memory(struct seq_file *seq, struct task_struct *task,
				     void *buf, u32 buf__sz, u64 address)
{
	enum bpf_unwind_end reason;
	struct mm_struct *mm;
	int err;

	if (!buf__sz)
		return 0;
	mm = user_stack_access_mm((struct file *)seq->file, task, &reason);
	if (IS_ERR_OR_NULL(mm)) {
		err = mm ? PTR_ERR(mm) : -EFAULT;
	} else {
		err = peek_memory(mm, buf, buf__sz, address);
		/* If this is the last reference, unmapping the files can hang. */
		mmput_async(mm);
	}
	if (err)
		memset(buf, 0, buf__sz);
	return err;
}

__bpf_kfunc_end_defs();

BTF_KFUNCS_START(unwind_user_kfunc_ids)
BTF_ID_FLAGS(func, bpf_unwind_user_stack)
BTF_KFUNCS_END(unwind_user_kfunc_ids)

static const struct btf_kfunc_id_set unwind_user_kfunc_set = {
	.owner = THIS_MODULE,
	.set = &unwind_user_kfunc_ids,
};

BTF_KFUNCS_START(unwind_task_kfunc_ids)
BTF_ID_FLAGS(func, bpf_unwind_task_stack, KF_SLEEPABLE)
BTF_ID_FLAGS(func, bpf_peek_task_memory, KF_SLEEPABLE)
BTF_KFUNCS_END(unwind_task_kfunc_ids)

BTF_ID_LIST_SINGLE(task_iterator_id, func, bpf_iter_task)

/* Other programs run in somebody else's system call or under a lock, and must not wait. */
static int unwind_task_kfunc_filter(const struct bpf_prog *prog, u32 kfunc_id)
{
	if (btf_id_set8_contains(&unwind_task_kfunc_ids, kfunc_id) &&
	    (prog->type != BPF_PROG_TYPE_TRACING || prog->expected_attach_type != BPF_TRACE_ITER ||
	     prog->aux->attach_btf_id != task_iterator_id[0]))
		return -EACCES;
	return 0;
}

static const struct btf_kfunc_id_set unwind_task_kfunc_set = {
	.owner = THIS_MODULE,
	.set = &unwind_task_kfunc_ids,
	.filter = unwind_task_kfunc_filter,
};

static int __init unwind_user_kfunc_init(void)
{
	/* Tracepoint, perf event and LSM programs share the first hook. */
	return register_btf_kfunc_id_set(BPF_PROG_TYPE_TRACING, &unwind_user_kfunc_set) ?:
	       register_btf_kfunc_id_set(BPF_PROG_TYPE_TRACING, &unwind_task_kfunc_set) ?:
	       register_btf_kfunc_id_set(BPF_PROG_TYPE_KPROBE, &unwind_user_kfunc_set);
}
late_initcall(unwind_user_kfunc_init);
