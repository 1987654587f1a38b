// SPDX-License-Identifier: GPL-2.0
#include <pthread.h>
#include <signal.h>
#include <sys/param.h>
#include <sys/syscall.h>

#include "bench.h"
#include "lib/events.h"
#include "sampler.h"
#include "sample.skel.h"

static struct bpf_link *source;

static struct sample *program(void)
{
	static struct sample *loaded;

	if (!loaded)
		loaded = sample__open_and_load();
	CHECK(loaded);
	return loaded;
}

static double stack_cost(const struct stack *stack, enum work work)
{
	/* An ignored signal passes this tracepoint under siglock, and does nothing else. */
	const long call[7] = { SYS_kill, getpid(), SIGURG };
	struct sample__bss *shared = program()->bss;
	double cost;

	shared->work = work;
	shared->depth = stack->depth;
	shared->stack_bytes = 0;
	cost = TIMED(stack->call(&stack->chain, call));
	shared->work = WORK_NONE;
	if (work == WORK_WALK)
		CHECK_EQUAL(shared->stack_bytes, stack->depth * sizeof(__u64));
	if (work == WORK_LOOKUP) {
		CHECK_EQUAL(shared->stack_bytes, stack->depth * sizeof(shared->stack[0]));
		CHECK(stack_is_resolved(stack, shared->stack));
	}
	return cost;
}

double stacks_cost(const struct stack *stacks, unsigned int count, enum work work,
		   enum history history, unsigned int repeats)
{
	double costs[count][repeats], total = 0;

	if (!source)
		source = attach_raw_tracepoint(program()->progs.on_signal, "signal_generate");
	for (unsigned int round = 0; round < repeats; round++) {
		for (unsigned int i = 0; i < count; i++) {
			if (history == AFTER_MMAP)
				change_address_space();
			costs[i][round] = stack_cost(&stacks[i], work);
		}
	}
	for (unsigned int i = 0; i < count; i++)
		total += median(costs[i], repeats);
	return total / count;
}

double lookup_cost(const struct stack *stack, unsigned int repeats)
{
	double walk = stacks_cost(stack, 1, WORK_WALK, UNCHANGED, MAX(repeats, 5));

	return stacks_cost(stack, 1, WORK_LOOKUP, AFTER_MMAP, repeats) - walk;
}

const struct stack *sampled_stack(void)
{
	static struct mapping libraries[2];
	static struct stack stack;

	if (!stack.depth) {
		libraries_spread(libraries, ARRAY_SIZE(libraries), 100);
		stack_extend(&stack, SAMPLE_FRAMES, libraries, ARRAY_SIZE(libraries), 2);
		program()->bss->chain_head = (uintptr_t)stack.frames[0].address;
	}
	return &stack;
}

static void *spin(void *chain)
{
	static const uint32_t never;

	pin_to_cpu(0);
	chain_spin(chain, &never);
	return NULL;
}

void spinner_start(void)
{
	pthread_t thread;

	pin_to_cpu(1);
	CHECK(!pthread_create(&thread, NULL, spin, (void *)&sampled_stack()->chain));
}

void sampling_by_timer(unsigned int hz)
{
	program()->bss->sample_count = 0;
	source = attach_perf(program()->progs.on_timer, timer_event(hz), -1, 0);
}

void sampling_by_nmi(void)
{
	program()->bss->sample_count = 0;
	source = attach_nmi(program()->progs.on_nmi);
}

void sampling_stop(void)
{
	bpf_link__destroy(source);
	source = NULL;
}

void sampling_set_work(enum work work)
{
	STORE(program()->bss->work, work);
}

unsigned int sample_count(void)
{
	return LOAD(program()->bss->sample_count);
}

double share_resolved(unsigned int lookup)
{
	unsigned int count = MIN(sample_count(), SAMPLES_KEPT), resolved = 0;

	CHECK(count && !source);
	for (unsigned int i = 0; i < count; i++)
		resolved += stack_is_resolved(sampled_stack(),
					      program()->bss->samples[i].lookups[lookup]);
	return 100.0 * resolved / count;
}
