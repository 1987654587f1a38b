/* SPDX-License-Identifier: GPL-2.0 */
/* A task iterator that takes the stacks of other threads, without stopping or waking them. */
#pragma once

#include <linux/errno.h>

#include "follow.h"
#include "interpreters.h"

#define MAX_CGROUP_DEPTH	64
#define MAX_TRIES		3

#define TASK_INTERRUPTIBLE	0x0001
#define TASK_UNINTERRUPTIBLE	0x0002
#define TASK_STOPPED		0x0004
#define TASK_TRACED		0x0008
#define TASK_PARKED		0x0040
#define TASK_NOLOAD		0x0400
#define TASK_RTLOCK_WAIT	0x1000
#define TASK_FROZEN		0x8000

/* struct bpf_iter__task, whose layout is fixed. */
struct task_context {
	struct {
		struct seq_file *seq;
	} *meta;
	struct task_struct *task;
};

static int (*const bpf_unwind_task_stack)(struct seq_file *seq, struct task_struct *task, void *buf,
					  __u32 size, __u32 *end) = (void *)KFUNC_UNWIND_TASK_STACK;

/* The iterator has one reader, so it needs only one of each. */
__u64 kernel_frames[MAX_WALKED_FRAMES];
struct user_frame user_frames[MAX_THREAD_FRAMES];
struct interpreted_stack interpreted_records;
struct interpreter_walk thread_walk;

static __always_inline bool is_in_chosen_cgroup(struct task_struct *task)
{
	struct cgroup_subsys_state *css = &task->cgroups->dfl_cgrp->self;

#pragma nounroll
	for (int i = 0; i < MAX_CGROUP_DEPTH && css; i++, css = css->parent) {
		if (css->cgroup->kn->id == settings.cgroup_id)
			return true;
	}
	return false;
}

/* The letter that ps shows. */
static __always_inline char state_of(struct task_struct *task)
{
	__u32 state = task->__state;

	if (task->exit_state)
		return 'Z';
	if (state & TASK_TRACED)
		return 't';
	if (state & TASK_STOPPED)
		return 'T';
	if (state & TASK_PARKED)
		return 'P';
	if (state & TASK_NOLOAD)
		return 'I';
	if (state & (TASK_UNINTERRUPTIBLE | TASK_RTLOCK_WAIT | TASK_FROZEN))
		return 'D';
	return state & TASK_INTERRUPTIBLE ? 'S' : 'R';
}

/* How far the scheduler's clock for tasks lags on this task's CPU: it skips IRQs and steal time. */
static __always_inline __u64 task_clock_lag(struct task_struct *task)
{
	struct rq *rq;

	if (!bpf_core_field_exists(task->se.cfs_rq))
		return 0;
	rq = BPF_CORE_READ(task, se.cfs_rq, rq);
	return BPF_CORE_READ(rq, clock) - BPF_CORE_READ(rq, clock_task);
}

/* Good to a tick, since the present time is taken from the reader's own last update. */
static __always_inline __u64 time_since_run(struct task_struct *task)
{
	struct task_struct *reader = bpf_get_current_task_btf();
	__u64 last_run = task->se.exec_start, now = reader->se.exec_start;
	struct rq *rq = NULL;

	if (!last_run)
		return WAIT_UNKNOWN;
	/* Without group scheduling, no pointer leads to the run queue. */
	if (!bpf_core_field_exists(task->se.cfs_rq) &&
	    (bpf_core_field_exists(rq->prev_irq_time) ||
	     bpf_core_field_exists(rq->prev_steal_time_rq)))
		return WAIT_UNKNOWN;
	last_run += task_clock_lag(task);
	now += task_clock_lag(reader);
	return now > last_run ? now - last_run : 0;
}

/* Writes a struct thread, and then the frames of its sample. */
static __always_inline int write_thread(struct task_context *ctx, bool is_interpreted)
{
	const __u64 most = is_interpreted ? MAX_INTERPRETED_THREAD_FRAMES : MAX_THREAD_FRAMES;
	struct task_struct *task = ctx->task;
	struct seq_file *seq = ctx->meta->seq;
	__u64 user_room = settings.max_unwound_frames;
	__s64 kernel = 0, user = 0, interpreted = 0;
	struct thread thread = {};
	struct sample *sample = &thread.sample;
	__u32 end = 0;

	if (!task)
		return 0;
	if (settings.one_cgroup ? !is_in_chosen_cgroup(task) : !settings.follow_all && !is_listed(task))
		return 0;
	sample->pid = pid_of(task);
	if (!sample->pid || sample->pid == settings.own_pid)
		return 0;
	if (user_room > most)
		user_room = most;
	user_room *= sizeof(struct user_frame);

	/* The state and the stacks belong together only if the thread did not run meanwhile. */
#pragma nounroll
	for (int i = 0; i < MAX_TRIES; i++) {
		__u64 switches = task->nvcsw + task->nivcsw;

		barrier();
		thread.on_cpu = task->on_cpu;
		thread.state = state_of(task);
		thread.waited = time_since_run(task);
		user = bpf_unwind_task_stack(seq, task, user_frames, user_room, &end);
		if (thread.on_cpu)
			break;
		kernel = bpf_get_task_stack(task, kernel_frames, sizeof(kernel_frames), 0);
		if (is_interpreted && user > 0)
			interpreted = get_interpreted_stack(task, seq, &thread_walk,
							    &interpreted_records);
		thread.on_cpu = task->on_cpu;
		barrier();
		thread.on_cpu |= switches != task->nvcsw + task->nivcsw;
		if (!thread.on_cpu)
			break;
	}
	if (thread.on_cpu) {
		thread.state = 'R';
		thread.waited = WAIT_UNKNOWN;
		kernel = 0;
	}
	if (user < 0)
		end = user == -EPERM || user == -EACCES ? END_DENIED : END_STOPPED;
	barrier_var(kernel);
	barrier_var(user);
	if ((__u64)kernel > sizeof(kernel_frames))
		kernel = 0;
	if ((__u64)user > sizeof(user_frames))
		user = 0;
	barrier_var(interpreted);
	if (thread.on_cpu || !user || (__u64)interpreted > sizeof(interpreted_records))
		interpreted = 0;

	sample->tid = tid_of(task);
	sample->cgroup = settings.has_cgroups ? task->cgroups->dfl_cgrp->kn->id : 0;
	sample->layout = LAYOUT_UNWOUND;
	sample->end = end;
	sample->kernel_bytes = kernel;
	sample->interpreted_bytes = interpreted;
	sample->length = sizeof(*sample) + kernel + user + interpreted;
	bpf_probe_read_kernel_str(sample->thread, sizeof(sample->thread), task->comm);
	bpf_seq_write(seq, &thread, sizeof(thread));
	bpf_seq_write(seq, kernel_frames, kernel);
	bpf_seq_write(seq, user_frames, user);
	if (is_interpreted)
		bpf_seq_write(seq, &interpreted_records, interpreted);
	return 0;
}

SEC("iter.s/task")
int on_thread(struct task_context *ctx)
{
	return write_thread(ctx, false);
}

/* A program of its own, since it takes the verifier much longer. */
SEC("iter.s/task")
int on_interpreted_thread(struct task_context *ctx)
{
	return write_thread(ctx, true);
}
