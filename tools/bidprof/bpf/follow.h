/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Which processes are recorded.
 *
 * The kernel skips a tracing program that is already running on the CPU, so any
 * fork or exit may be missed. A missed exit leaves an entry in `followed`, but its
 * time is older than the next process with that ID. After a missed fork, the child
 * is recognised by its ancestors until bidprof adds it, from perf's record.
 */
#pragma once

#include "tasks.h"

#define MAX_ANCESTORS	4

/* The key is a process ID. The value is a time at which a recorded process had that ID. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 16384);
	__type(key, __u32);
	__type(value, __u64);
} followed SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_CGROUP_ARRAY);
	__uint(max_entries, 1);
	__uint(key_size, 4);
	__uint(value_size, 4);
} chosen_cgroup SEC(".maps");

static __always_inline bool is_listed(struct task_struct *task)
{
	__u32 pid = pid_of(task);
	__u64 *time = bpf_map_lookup_elem(&followed, &pid);

	return time && task->group_leader->start_time <= *time;
}

static __always_inline bool is_followed(struct task_struct *task)
{
#pragma nounroll
	for (int i = 0; i <= MAX_ANCESTORS && task->tgid; i++) {
		if (is_listed(task))
			return true;
		task = task->real_parent;
	}
	return false;
}

/* task must be the current task. */
static __always_inline bool should_record(struct task_struct *task)
{
	if (settings.one_cgroup)
		return bpf_current_task_under_cgroup(&chosen_cgroup, 0) == 1;
	return settings.follow_all || is_followed(task);
}

static __always_inline void follow(struct task_struct *task)
{
	__u64 now = bpf_ktime_get_ns();
	__u32 pid = pid_of(task);

	if (bpf_map_update_elem(&followed, &pid, &now, BPF_ANY))
		__sync_fetch_and_add(&counters.unfollowed, 1);
}

/*
 * Follows bidprof's command from its exec, not while it is still a copy of bidprof.
 * Only bidprof's main thread counts as the parent: another one starts `bidprof push`.
 */
SEC("raw_tp/sched_process_exec")
int on_exec(void *ctx)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct task_struct *parent = task->real_parent;

	if (pid_of(parent) == settings.own_pid && parent->pid == parent->tgid)
		follow(task);
	return 0;
}

SEC("tp_btf/sched_process_fork")
int on_fork(__u64 *ctx)
{
	struct task_struct *parent = (void *)ctx[0], *child = (void *)ctx[1];

	if (child->tgid != parent->tgid && is_followed(parent))
		follow(child);
	return 0;
}

SEC("raw_tp/sched_process_exit")
int on_exit(void *ctx)
{
	struct task_struct *task = bpf_get_current_task_btf();
	__u32 pid = pid_of(task);

	if (!task->signal->live.counter && is_listed(task))
		bpf_map_delete_elem(&followed, &pid);
	return 0;
}
