/* SPDX-License-Identifier: GPL-2.0 */
/* The BPF side of the stress test. */
#ifndef BUILD_ID_STRESS_SAMPLER_H
#define BUILD_ID_STRESS_SAMPLER_H

#include "truth.h"

void sampler_start(void);

/* Checks some of the samples that are waiting. Returns how many. */
int sampler_drain(void);

/* A CPU loses its timer event when it goes offline. */
void sampler_restart_timer(int cpu);

void sampler_set_version(int slot, uint64_t version);
void sampler_stop(void);

/* Prints a line for each source, and returns the sums. */
struct tally sampler_report(void);
bool every_source_resolved(void);

/* The workers' mms that have not been freed, less those whose freeing BPF may have missed. */
long leaked_mms(void);

#endif
