/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Makes each sample by cycles stand for the same CPU time.
 *
 * The kernel retunes the counter's period to interrupt so often in a second of
 * wall time. Cycles stop while a CPU is idle, so on a partly idle one the
 * interrupts crowd into its work. Here a sample falls due each time that the CPU
 * has worked for one period, and the next interrupt takes all that are due.
 */
#pragma once

#include "tasks.h"

/* After a longer time without an interrupt, its stack does not tell what ran. */
#define MAX_OVERDUE_NS	250000000

/* By CPU. bidprof sets its size. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__type(key, __u32);
	__type(value, struct pace);
} paces SEC(".maps");

static __always_inline struct pace *this_cpu_pace(void)
{
	__u32 cpu = bpf_get_smp_processor_id();

	return bpf_map_lookup_elem(&paces, &cpu);
}

/* task is the current one. */
static __always_inline __u32 take_due_samples(struct task_struct *task, __u64 period)
{
	struct pace *pace = this_cpu_pace();
	__u64 now = bpf_ktime_get_ns(), count;

	if (!pace || !task->pid)
		return 0;
	if (!pace->due)
		pace->due = now + period / 2;
	if (now < pace->due)
		return 0;
	if (now - pace->due > period + MAX_OVERDUE_NS)
		pace->due = now - period - MAX_OVERDUE_NS;
	count = (now - pace->due) / period + 1;
	pace->due += count * period;
	return count;
}

/* It writes due only while the idle task is current, so an NMI cannot race with it. */
SEC("tp_btf/sched_switch")
int on_idle_switch(__u64 *ctx)
{
	struct task_struct *prev = (void *)ctx[1], *next = (void *)ctx[2];
	struct pace *pace;

	if (prev->pid && next->pid)
		return 0;
	pace = this_cpu_pace();
	if (!pace)
		return 0;
	if (prev->pid)
		pace->idle_since = bpf_ktime_get_ns();
	else if (pace->due)
		pace->due += bpf_ktime_get_ns() - pace->idle_since;
	return 0;
}
