// SPDX-License-Identifier: GPL-2.0
/*
 * The throughput that a mapping thread loses to lookups in its process. Short
 * spells with and without them alternate, and the timer runs in both.
 */
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "bench.h"
#include "sampler.h"

#define HZ 4000
#define SPELL_NS 2000000
#define ROUNDS_MAX 31

static void map_and_unmap(const struct stack *stack)
{
	long page = chain_syscall(&stack->chain, SYS_mmap, 0, PAGE, PROT_READ | PROT_WRITE,
				  MAP_PRIVATE | MAP_ANONYMOUS, -1);

	CHECK_EQUAL(chain_syscall(&stack->chain, SYS_munmap, page, PAGE), 0);
}

/* The worst case for a pin: the writer wants the very VMA that is being sampled. */
static void protect_sampled_library(const struct stack *stack)
{
	const struct mapping *library = stack->frames[0].mapping;

	TRY(mprotect(library->start, library->size, PROT_READ));
	TRY(mprotect(library->start, library->size, PROT_READ | PROT_EXEC));
}

struct tally {
	double changes, ns;
};

static void run_spell(struct tally *tally, void (*change)(const struct stack *), enum work work)
{
	const struct stack *stack = sampled_stack();
	uint64_t start = clock_ns(), elapsed;

	sampling_set_work(work);
	do {
		for (int i = 0; i < 4; i++, tally->changes++)
			change(stack);
		elapsed = clock_ns() - start;
	} while (elapsed < SPELL_NS);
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
	measure("mmap and munmap", map_and_unmap, ROUNDS_MAX, 70);
	measure("mprotect of a sampled mapping", protect_sampled_library, ROUNDS_MAX, 70);
}

/* The mapping thread is itself the one sampled, which one CPU can count exactly. */
void bench_writer_sampled(void)
{
	measure("mmap and munmap", map_and_unmap, 7, 20);
}
