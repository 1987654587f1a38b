/* SPDX-License-Identifier: GPL-2.0 */
/* Taking stacks: on demand, to time them, or by interrupts. */
#ifndef BENCH_SAMPLER_H
#define BENCH_SAMPLER_H

#include "workload.h"

/* What the address space has been through since the stack before. */
enum history { UNCHANGED, AFTER_MMAP };

/*
 * The cost of a system call in which a stack is taken, with interrupts off: the
 * mean of each stack's median, over @repeats rounds through all of them. It
 * includes any irq_work, which runs before the call returns. Fails unless every
 * lookup resolves its stack.
 */
double stacks_cost(const struct stack *stacks, unsigned int count, enum work work,
		   enum history history, unsigned int repeats);

/* What the lookup adds to the walk, when nothing is remembered. */
double lookup_cost(const struct stack *stack, unsigned int repeats);

/* A stack for interrupts to find: SAMPLE_FRAMES frames in two new libraries. */
const struct stack *sampled_stack(void);

/* Starts a thread that spins on sampled_stack(), on CPU 0. This one moves to CPU 1. */
void spinner_start(void);

/* These sample CPU 0 until sampling_stop(). */
void sampling_by_timer(unsigned int hz);
void sampling_by_nmi(void);
void sampling_stop(void);
void sampling_set_work(enum work work);

/* The samples with a lookup, since sampling started. */
unsigned int sample_count(void);

/* The percentage of the latest samples that their first (0) or second (1) lookup resolved. */
double share_resolved(unsigned int lookup);

#endif
