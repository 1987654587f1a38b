/* SPDX-License-Identifier: GPL-2.0 */
/* What stress.bpf.c sends to the checker. */
#ifndef BUILD_ID_PROGS_STRESS_H
#define BUILD_ID_PROGS_STRESS_H

#include <linux/bpf.h>

#define SAMPLE_FRAMES 24
#define REWRITTEN_FILES 2

/*
 * A worker's name is this and one digit, its colour. Once started, it adds the mark. State that
 * BPF kept instead could go stale: a program is skipped while a task is preempted in it.
 */
#define WORKER_NAME "id-worker-"
#define STARTED_MARK '+'

enum source {
	FROM_TIMER,
	FROM_NMI,
	FROM_SLEEPABLE,
	/* The rest are raw tracepoints, and their cookie is the source. */
	FROM_TRACEPOINT,
};

struct sample {
	__u32 source;
	__s32 length;		/* in frames, or an error */
	__s32 colour;
	__u32 is_late_in_exec;
	/* Each file's last version that was written in full before the lookup began. */
	__u64 versions[REWRITTEN_FILES];
	/* Other threads can change what a junk frame pointer leads to, so the walk is repeated. */
	__u64 ips[SAMPLE_FRAMES], ips_after[SAMPLE_FRAMES];
	struct bpf_stack_build_id frames[SAMPLE_FRAMES];
};

#endif
