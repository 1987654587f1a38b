/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Makes each sample by cycles stand for the same CPU time.
 *
 * The kernel adjusts the counter's period to get a fixed number of interrupts per
 * second of wall time. Cycles stop while a CPU is idle, so a partly idle CPU gets
 * too many interrupts for its work. Therefore a sample is due only each time that
 * the CPU has worked for one period. The next interrupt takes all that are due.
 */
#pragma once

#include "tasks.h"

/* Samples that are overdue by more are dropped: the current stack says nothing about them. */
#define MAX_OVERDUE_NS	250000000

/* One entry for each CPU. bidprof sets their number. */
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

/* Returns how many samples are due. task must be the current task. */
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

/*
 * Postpones the next sample by the time spent idle. It writes `due` only while the
 * idle task is current, when take_due_samples() does not, so an NMI cannot race.
 */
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
