// SPDX-License-Identifier: GPL-2.0
/* Asks for tasks' user stacks and kernel stacks. */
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

struct deferred {
	struct bpf_wq work;
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct deferred);
} deferred SEC(".maps");

int bpf_wq_init(struct bpf_wq *work, void *map, unsigned int flags) __ksym;
int bpf_wq_set_callback(struct bpf_wq *work, int (*callback)(void *, int *, void *),
			unsigned int flags) __ksym;
int bpf_wq_start(struct bpf_wq *work, unsigned int flags) __ksym;

long callback_ret;

static int take_own_stack(void *map, int *key, void *value)
{
	__u64 stack[4];

	callback_ret = bpf_get_task_stack(bpf_get_current_task_btf(), stack, sizeof(stack), 0);
	return 0;
}

/* It cannot sleep, so its callback gets the plain helper, yet runs outside RCU. */
SEC("iter/task")
int start_callback(struct bpf_iter__task *ctx)
{
	__u32 key = 0;
	struct deferred *value = bpf_map_lookup_elem(&deferred, &key);

	if (ctx->task || !value)
		return 0;
	bpf_wq_init(&value->work, &deferred, 0);
	bpf_wq_set_callback(&value->work, take_own_stack, 0);
	bpf_wq_start(&value->work, 0);
	return 0;
}

char LICENSE[] SEC("license") = "GPL";
