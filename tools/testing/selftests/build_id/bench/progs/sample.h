/* SPDX-License-Identifier: GPL-2.0 */
/* What sample.bpf.c and the benchmarks agree on. */
#ifndef BENCH_SAMPLE_H
#define BENCH_SAMPLE_H

#include <linux/bpf.h>

/* The default of kernel.perf_event_max_stack. */
#define FRAMES_MAX 127

#define SAMPLE_FRAMES 8
#define SAMPLES_KEPT 2048

/* Each adds to the one before it. */
enum work {
	WORK_NONE,
	WORK_WALK,
	WORK_LOOKUP,
	WORK_TWO_LOOKUPS,
};

struct taken {
	struct bpf_stack_build_id lookups[2][SAMPLE_FRAMES];
};

#endif
