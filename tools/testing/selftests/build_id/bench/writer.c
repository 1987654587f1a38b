// SPDX-License-Identifier: GPL-2.0
/*
 * The throughput that a mapping thread loses to lookups in its process. Short
 * spells with and without them alternate, and the timer runs in both.
 */
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <time.h>

#include "bench.h"
#include "sampler.h"

#define HZ 4000
#define SPELL_NS 1000000
#define ROUNDS_MAX 31

static void map_and_unmap(const struct stack *stack)
{
	long page = chain_syscall(&stack->chain, SYS_mmap, 0, PAGE, PROT_READ | PROT_WRITE,
				  MAP_PRIVATE | MAP_ANONYMOUS, -1);

	CHECK_EQUAL(chain_syscall(&stack->chain, SYS_munmap, page, PAGE), 0);
}

/* The worst case for a VMA's lock: the writer wants the very VMA that is being sampled. */
static void protect_sampled_library(const struct stack *stack)
{
	const struct mapping *library = stack->frames[0].mapping;

	TRY(mprotect(library->start, library->size, PROT_READ));
	TRY(mprotect(library->start, library->size, PROT_READ | PROT_EXEC));
}

struct tally {
	double changes, ns;
};

/*
 * Set where instructions are counted. The tick runs the RCU callbacks of thousands of
 * earlier changes, which would swamp the few samples in its spell.
 */
static bool avoid_ticks;

static long last_tick(void)
{
	struct timespec now;

	TRY(clock_gettime(CLOCK_MONOTONIC_COARSE, &now));
	return now.tv_nsec;
}

static void run_spell(struct tally *tally, void (*change)(const struct stack *), enum work work)
{
	const struct stack *stack = sampled_stack();
	uint64_t start, elapsed, changes;
	long tick;

	sampling_set_work(work);
	do {
		tick = last_tick();
		start = clock_ns();
		changes = 0;
		do {
			for (int i = 0; i < 4; i++, changes++)
				change(stack);
			elapsed = clock_ns() - start;
		} while (elapsed < SPELL_NS);
	} while (avoid_ticks && tick != last_tick());
	tally->changes += changes;
	tally->ns += elapsed;
}

/* From totals, so that a rare long wait counts in full. */
static double percent_lost(void (*change)(const struct stack *), unsigned int pairs)
{
	struct tally without = {}, with = {};

	while (pairs--) {
		run_spell(&without, change, WORK_WALK);
		run_spell(&with, change, WORK_LOOKUP);
	}
	return 100 * (1 - (with.changes / with.ns) / (without.changes / without.ns));
}

static long times_slept(void)
{
	struct rusage usage;

	TRY(getrusage(RUSAGE_THREAD, &usage));
	return usage.ru_nvcsw;
}

static void measure(const char *row, void (*change)(const struct stack *), unsigned int rounds,
		    unsigned int pairs)
{
	double losses[ROUNDS_MAX];
	long sleeps;

	sampling_by_timer(HZ);
	sleeps = times_slept();
	for (unsigned int i = 0; i < rounds; i++)
		losses[i] = percent_lost(change, pairs);
	sleeps = times_slept() - sleeps;
	sampling_stop();

	report(row, "loss", median(losses, rounds));
	report(row, "lower quartile", quantile(losses, rounds, 0.25));
	report(row, "upper quartile", quantile(losses, rounds, 0.75));
	report(row, "resolved", share_resolved(0));
	report(row, "sleeps", 1000.0 * sleeps / sample_count());
}

/* Another thread is sampled, on another CPU. */
void bench_writer(void)
{
	spinner_start();
	measure("mmap and munmap", map_and_unmap, ROUNDS_MAX, 140);
	measure("mprotect of a sampled mapping", protect_sampled_library, ROUNDS_MAX, 140);
}

/* The mapping thread is itself the one sampled, which one CPU can count exactly. */
void bench_writer_sampled(void)
{
	avoid_ticks = true;
	measure("mmap and munmap", map_and_unmap, 7, 20);
}
