/* SPDX-License-Identifier: GPL-2.0 */
/* What the running kernel offers: its knobs and its counters. */
#ifndef BUILD_ID_KERNEL_H
#define BUILD_ID_KERNEL_H

#include <stdbool.h>

#define CACHE_KNOB "/proc/sys/kernel/build_id_cache"
#define VMA_LOCK_KNOB "/sys/kernel/debug/build_id/vma_lock"
#define STATS_FILE "/sys/kernel/debug/build_id/stats"

/*
 * False on a kernel with the C lookup, which has neither counters nor knobs. They
 * fail if the kernel has the code and the file is missing.
 */
bool has_stats(void);
bool has_cache(void);
bool is_preempt_rt(void);

/* Sets those of the knobs that exist. */
void set_knobs(bool vma_lock, bool cache);

/* Puts the knobs back as they are now, when this process calls exit(). */
void restore_knobs_at_exit(void);

struct stats {
	struct {
		char name[40];
		long value;
	} lines[128];
	unsigned int count;
};

void stats_read(struct stats *stats);

/* A name with `*` in it gives the sum of those lines. Fails if there is no such line. */
long stats_get(const struct stats *stats, const char *name);
long stat_now(const char *name);

/* The functions below count from the last call of this one. */
void stats_mark(void);
long stat_growth(const char *name);
void print_growth(void);

/* These three do nothing on a kernel with the C lookup, which is judged by its frames. */
void expect_growth(const char *name, long growth);
void expect_some_growth(const char *name);
void wait_for_idle_slots(void);

#endif
