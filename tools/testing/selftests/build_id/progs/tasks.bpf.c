// SPDX-License-Identifier: GPL-2.0
/* Asks for every task's user stack and kernel stack. */
#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>

#include "kernel_types.h"
#include "records.h"

static __always_inline int record_stacks(struct bpf_iter__task *ctx)
{
	struct task_struct *task = ctx->task;
	struct task_record record;
	__u64 kernel_stack[4];

	if (!task)
		return 0;
	__builtin_memset(&record, 0xff, sizeof(record));
	record.tid = task->pid;
	record.user_ret = bpf_get_task_stack(task, record.frames, sizeof(record.frames),
					     BPF_F_USER_STACK | BPF_F_USER_BUILD_ID);
	record.kernel_ret = bpf_get_task_stack(task, kernel_stack, sizeof(kernel_stack), 0);
	bpf_seq_write(ctx->meta->seq, &record, sizeof(record));
	return 0;
}

SEC("iter/task")
int each_task(struct bpf_iter__task *ctx)
{
	return record_stacks(ctx);
}

SEC("iter.s/task")
int each_task_sleepable(struct bpf_iter__task *ctx)
{
	return record_stacks(ctx);
}

char LICENSE[] SEC("license") = "GPL";
