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
#define PAIRS_MAX 201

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

static double throughput(void (*change)(const struct stack *), enum work work, uint64_t spell_ns)
{
	const struct stack *stack = sampled_stack();
	uint64_t start = clock_ns(), elapsed;
	unsigned long changes = 0;

	sampling_set_work(work);
	do {
		for (int i = 0; i < 8; i++, changes++)
			change(stack);
		elapsed = clock_ns() - start;
	} while (elapsed < spell_ns);
	return (double)changes / elapsed;
}

static long times_slept(void)
{
	struct rusage usage;

	TRY(getrusage(RUSAGE_THREAD, &usage));
	return usage.ru_nvcsw;
}

static void measure(const char *row, void (*change)(const struct stack *), unsigned int pairs,
		    uint64_t spell_ns)
{
	double losses[PAIRS_MAX];
	long sleeps;

	sampling_by_timer(HZ);
	sleeps = times_slept();
	for (unsigned int i = 0; i < pairs; i++) {
		double without = throughput(change, WORK_WALK, spell_ns);

		losses[i] = 100 * (1 - throughput(change, WORK_LOOKUP, spell_ns) / without);
	}
	sleeps = times_slept() - sleeps;
	sampling_stop();

	report(row, "loss", median(losses, pairs));
	report(row, "lower quartile", quantile(losses, pairs, 0.25));
	report(row, "upper quartile", quantile(losses, pairs, 0.75));
	report(row, "resolved", share_resolved(0));
	report(row, "sleeps", 1000.0 * sleeps / sample_count());
}

/* Another thread is sampled, on another CPU. */
void bench_writer(void)
{
	spinner_start();
	measure("mmap and munmap", map_and_unmap, PAIRS_MAX, 15000000);
	measure("mprotect of a sampled mapping", protect_sampled_library, PAIRS_MAX, 15000000);
}

/* The mapping thread is itself the one sampled, which one CPU can count exactly. */
void bench_writer_sampled(void)
{
	measure("mmap and munmap", map_and_unmap, 7, 40000000);
}
