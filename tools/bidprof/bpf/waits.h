/* SPDX-License-Identifier: GPL-2.0 */
/* Sends a stack when a thread leaves the CPU, and a notice when the thread is back on a CPU. */
#pragma once

#include "follow.h"
#include "stacks.h"

#define PF_EXITING	0x00000004
#define PF_KTHREAD	0x00200000

/* The IDs of the recorded threads that wait. bidprof sets the map's size. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, __u8);
} waiting SEC(".maps");

/* Whether the task's waits can be recorded. */
static __always_inline bool has_waits(struct task_struct *task, __u32 pid)
{
	return pid && pid != settings.own_pid && !(task->flags & (PF_EXITING | PF_KTHREAD));
}

static __always_inline void send_resumed(struct task_struct *task)
{
	__u32 tid = tid_of(task);
	struct sample *sample;
	struct ring *ring;

	if (!bpf_map_lookup_elem(&waiting, &tid))
		return;
	bpf_map_delete_elem(&waiting, &tid);
	ring = claim_ring(sizeof(*sample), 1);
	if (!ring)
		return;
	sample = next_sample(ring);
	sample->kind = SAMPLE_RESUMED;
	sample->tid = tid;
	sample->count = 1;
	send_and_release(ring, sample, 0);
}

SEC("tp_btf/sched_switch")
int on_switch(__u64 *ctx)
{
	struct task_struct *task = (void *)ctx[1], *next = (void *)ctx[2];
	bool preempted = (bool)ctx[0] || !task->__state;
	__u32 pid, tid;
	__u8 yes = 1;

	send_resumed(next);
	if (preempted && !settings.wall)
		return 0;
	pid = pid_of(task);
	if (!has_waits(task, pid) || !should_record(task))
		return 0;

	tid = tid_of(task);
	if (bpf_map_update_elem(&waiting, &tid, &yes, BPF_ANY))
		__sync_fetch_and_add(&counters.lost_samples, 1);
	else if (!send_stack(ctx, task, pid, preempted ? SAMPLE_PREEMPTED : SAMPLE_BLOCKED, 0, 1, false))
		bpf_map_delete_elem(&waiting, &tid);
	return 0;
}
