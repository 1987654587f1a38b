// SPDX-License-Identifier: GPL-2.0
/* Takes one task's user stack from an iterator, and reads its memory. */
#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>

#include "kernel_types.h"
#include "unwind.h"

/* libbpf does not match a mere declaration with the kernel's type. */
struct seq_file {};

int bpf_unwind_task_stack(struct seq_file *seq, struct task_struct *task, void *buf, __u32 size,
			  __u32 *end) __ksym;
int bpf_peek_task_memory(struct seq_file *seq, struct task_struct *task, void *buf, __u32 size,
			 __u64 address) __ksym;

__u64 peek_address;
__u32 peek_size;
long peek_result;
char peeked[64];

int tid;
__u32 size, end;
long bytes;
struct unwind_totals totals;
struct user_frame frames[UNWIND_FRAMES];

static __always_inline int take_stack(struct bpf_iter__task *ctx)
{
	struct task_struct *task = ctx->task;
	struct seq_file *seq = ctx->meta->seq;
	__u64 count = peek_size;

	if (!task || task->pid != tid || count > sizeof(peeked))
		return 0;
	peek_result = bpf_peek_task_memory(seq, task, peeked, count, peek_address);
	if (size == sizeof(frames))
		bytes = bpf_unwind_task_stack(seq, task, frames, sizeof(frames), &end);
	else if (size == sizeof(frames[0]))
		bytes = bpf_unwind_task_stack(seq, task, frames, sizeof(frames[0]), &end);
	else
		bytes = bpf_unwind_task_stack(seq, task, frames, 8, &end);
	return 0;
}

SEC("iter.s/task")
int sleepable(struct bpf_iter__task *ctx)
{
	return take_stack(ctx);
}

SEC("iter.s/task")
int timed(struct bpf_iter__task *ctx)
{
	struct task_struct *task = ctx->task;
	struct seq_file *seq = ctx->meta->seq;
	__u64 start;

	if (!task)
		return 0;
	start = bpf_ktime_get_ns();
	bytes = bpf_unwind_task_stack(seq, task, frames, sizeof(frames), &end);
	totals.nanoseconds += bpf_ktime_get_ns() - start;
	totals.stacks++;
	totals.whole += end == END_WHOLE;
	totals.frames += bytes > 0 ? (__u64)bytes / sizeof(frames[0]) : 0;
	return 0;
}

SEC("?iter/task")
int not_sleepable(struct bpf_iter__task *ctx)
{
	return take_stack(ctx);
}

SEC("?iter.s/task_file")
int other_iterator(struct bpf_iter__task *ctx)
{
	return take_stack(ctx);
}

char _license[] SEC("license") = "GPL";
