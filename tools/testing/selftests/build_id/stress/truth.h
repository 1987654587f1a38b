/* SPDX-License-Identifier: GPL-2.0 */
/* The workers' files, and the check of each sampled frame against them. */
#ifndef BUILD_ID_STRESS_TRUTH_H
#define BUILD_ID_STRESS_TRUTH_H

#include "layout.h"

struct tally {
	unsigned long stacks, valid, raw, wrong;
	/* Stacks whose addresses changed while they were taken, which cannot be judged. */
	unsigned long unsteady;
};

/* Writes the workers, their files and the counters into the scratch directory. */
struct counters *truth_create(void);

/* Gives one of the rewritten files its next ID. Returns the new version. */
uint64_t truth_rewrite(int slot);

void truth_check(const struct sample *sample, struct tally *tally);

#endif
