// SPDX-License-Identifier: GPL-2.0
/* What one stack costs: the walk, and the lookup on top of it. */
#include <stdlib.h>

#include "bench.h"
#include "lib/kernel.h"
#include "sampler.h"

#define REPEATS 31
#define FILES_MAX 16

static const struct shape {
	const char *name;
	unsigned int frames, files, run;
} shapes[] = {
	{ "8 frames, 1 file", 8, 1, 1 },
	{ "32 frames, 4 files, in runs of 4", 32, 4, 4 },
	{ "32 frames, 4 files, interleaved", 32, 4, 1 },
	{ "127 frames, 16 files, interleaved", 127, FILES_MAX, 1 },
};

static const struct knobs {
	const char *name;
	bool vma_lock, cache;
} settings[] = {
	{ "lookup", true, true },
	{ "mmap_lock", false, true },
	{ "cache off", true, false },
	{ "both off", false, false },
};

static void measure(const struct shape *shape, const struct mapping *libraries, const char *row,
		    const struct knobs *knobs)
{
	struct mapping used[FILES_MAX];
	struct stack stack;

	for (unsigned int i = 0; i < shape->files; i++)
		used[i] = libraries[i * FILES_MAX / shape->files];
	stack_start_in(&stack, used);
	stack_extend(&stack, shape->frames - 1, used, shape->files, shape->run);

	if (knobs == settings)
		report(row, "walk", stack_cost(&stack, WORK_WALK, REPEATS) -
				    stack_cost(&stack, WORK_NONE, REPEATS));
	stats_mark();
	report(row, knobs->name, lookup_cost(&stack, REPEATS));

	/* The figure must be that of the way which it is named for. */
	expect_growth(knobs->vma_lock ? "frames_vma_lock" : "frames_mmap_lock",
		      REPEATS * shape->frames);
	expect_growth(knobs->cache && has_cache() ? "frames_cache" : "frames_page_cache",
		      REPEATS * shape->frames);
	expect_growth("deferred_mmap_unlocks", knobs->vma_lock ? 0 : REPEATS);
}

static void measure_process(unsigned int mappings)
{
	struct mapping libraries[FILES_MAX];

	set_knobs(true, true);
	/* Loads the program now, since that maps memory too. */
	sample_count();
	libraries_spread(libraries, FILES_MAX, mappings);
	for (size_t i = 0; i < (has_stats() ? ARRAY_SIZE(settings) : 1); i++) {
		/* PREEMPT_RT forbids mmap_lock with interrupts off. */
		if (!settings[i].vma_lock && is_preempt_rt())
			continue;
		set_knobs(settings[i].vma_lock, settings[i].cache);
		for (size_t j = 0; j < ARRAY_SIZE(shapes); j++)
			measure(&shapes[j], libraries, text("%u/%s", mappings, shapes[j].name),
				&settings[i]);
	}
}

void bench_cost(void)
{
	static const unsigned int mappings[] = { 100, 10000 };

	for (size_t i = 0; i < ARRAY_SIZE(mappings); i++) {
		pid_t child = spawn();

		if (!child) {
			measure_process(mappings[i]);
			exit(0);
		}
		wait_for_success(child);
	}
}
