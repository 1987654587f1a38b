/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Costs are in nanoseconds of the guest's clock. Under QEMU's
 * `-icount shift=0,sleep=off` a nanosecond is one instruction.
 */
#ifndef BENCH_BENCH_H
#define BENCH_BENCH_H

#include <time.h>

#include "lib/util.h"

/* Prints one figure of the current section, as a line of tab-separated fields. */
void report(const char *row, const char *column, double value);

/* Sorts @values. */
double quantile(double *values, size_t count, double fraction);
#define median(values, count) quantile(values, count, 0.5)

static inline uint64_t clock_ns(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1000000000ULL + time.tv_nsec;
}

/* Includes one reading of the clock. */
#define TIMED(statement) ({			\
	uint64_t start_ = clock_ns();		\
	statement;				\
	(double)(clock_ns() - start_);		\
})

/* The sections. Each runs in a process of its own, in an empty directory on ext4. */
void bench_cost(void);
void bench_overhead(void);
void bench_scale(void);
void bench_shapes(void);
void bench_share(void);
void bench_sizes(void);
void bench_worst(void);
void bench_writer(void);
void bench_writer_sampled(void);

#endif
