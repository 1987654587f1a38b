/* SPDX-License-Identifier: GPL-2.0 */
/* The kernel's types, and the IDs of a task as bidprof sees them. */
#pragma once

#include <stdbool.h>
#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>
#include <bpf/bpf_core_read.h>

#include "layouts.h"

#define MAX_PID_NS_LEVEL	32

struct seq_file;

const volatile struct settings settings;
struct counters counters;

/* Only the fields that are read. libbpf finds their offsets in the kernel's BTF. */
#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct ns_common {
	unsigned int inum;
};

struct pid_namespace {
	struct ns_common ns;
};

struct upid {
	int nr;
	struct pid_namespace *ns;
};

struct pid {
	unsigned int level;
	struct upid numbers[1];
};

struct mm_struct {
	unsigned long start_code;
};

struct signal_struct {
	struct {
		int counter;
	} live;
};

struct kernfs_node {
	__u64 id;
};

struct cgroup_subsys_state {
	struct cgroup *cgroup;
	struct cgroup_subsys_state *parent;
};

struct cgroup {
	struct cgroup_subsys_state self;
	struct kernfs_node *kn;
};

struct css_set {
	struct cgroup *dfl_cgrp;
};

struct rq {
	__u64 clock, clock_task;
	__u64 prev_irq_time, prev_steal_time_rq;
};

struct cfs_rq {
	struct rq *rq;
};

struct sched_entity {
	__u64 exec_start;
	struct cfs_rq *cfs_rq;
};

struct task_struct {
	unsigned int __state;
	unsigned int flags;
	__u8 on_cpu;
	int exit_state;
	int pid, tgid;
	char comm[16];
	unsigned long nvcsw, nivcsw;
	struct sched_entity se;
	struct css_set *cgroups;
	__u64 start_time;
	__u64 self_exec_id;
	struct mm_struct *mm;
	struct task_struct *real_parent;
	struct task_struct *group_leader;
	struct pid *thread_pid;
	struct signal_struct *signal;
};

struct module {
	char name[1];
};
#pragma clang attribute pop

static __always_inline struct upid *upid_at(struct pid *pid, __u32 level)
{
	return (void *)pid + bpf_core_field_offset(struct pid, numbers) +
	       level * bpf_core_type_size(struct upid);
}

/*
 * Returns the number that the struct pid at `address` has in bidprof's PID
 * namespace, or 0. The function is global so that it is verified only once.
 */
__noinline __u32 number_in_namespace(__u64 address)
{
	struct pid *pid = (struct pid *)address;
	__u32 level = BPF_CORE_READ(pid, level);
	struct upid *upid;

	if (!settings.pid_namespace)
		return 0;
	for (__u32 i = 1; i <= MAX_PID_NS_LEVEL && i <= level; i++) {
		upid = upid_at(pid, i);
		if (BPF_CORE_READ(upid, ns, ns.inum) == settings.pid_namespace)
			return BPF_CORE_READ(upid, nr);
	}
	return 0;
}

static __noinline __u32 tid_in_namespace(struct task_struct *task)
{
	return number_in_namespace((__u64)BPF_CORE_READ(task, thread_pid));
}

static __always_inline __u32 pid_of(struct task_struct *task)
{
	return settings.pid_namespace ? tid_in_namespace(task->group_leader) : task->tgid;
}

static __always_inline __u32 tid_of(struct task_struct *task)
{
	return settings.pid_namespace ? tid_in_namespace(task) : task->pid;
}

/* What gettid() gives the task itself. */
static __always_inline __u32 own_tid_of(struct task_struct *task)
{
	struct pid *pid = BPF_CORE_READ(task, thread_pid);
	struct upid *upid = upid_at(pid, BPF_CORE_READ(pid, level));

	return BPF_CORE_READ(upid, nr);
}
