// SPDX-License-Identifier: GPL-2.0
/* Notes how deep in RCU read-side sections one task is, at the functions that it probes. */
#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>

#include "kernel_types.h"

__s32 tid;
int least_depth;

SEC("kprobe")
int note_depth(void *ctx)
{
	struct task_struct *task = bpf_get_current_task_btf();

	if (task->pid == tid && task->rcu_read_lock_nesting < least_depth)
		least_depth = task->rcu_read_lock_nesting;
	return 0;
}

char _license[] SEC("license") = "GPL";
