// SPDX-License-Identifier: GPL-2.0
/* What one stack costs: the walk, and the lookup on top of it. */
#include <stdlib.h>

#include "bench.h"
#include "lib/kernel.h"
#include "sampler.h"
#include "scene.h"

/* Stacks taken for each figure: all the same one, or a recording's in turn. */
#define TAKEN_MIN 31
#define REPEATS_MIN 5

/* A list of these ends with one that has no name. */
struct condition {
	const char *name;
	enum history history;
	bool vma_lock, cache;
};

static void measure(const char *row, const struct scene *scene, enum storage storage,
		    const struct condition *condition)
{
	const unsigned int repeats = scene->count > 1 ? REPEATS_MIN : TAKEN_MIN;
	const bool cached = condition->cache && has_cache() && storage == ON_DISK;
	double nothing, walk, lookup;
	long frames = 0;

	for (unsigned int i = 0; i < scene->count; i++)
		frames += scene->stacks[i].depth;
	set_knobs(condition->vma_lock, condition->cache);
	nothing = stacks_cost(scene->stacks, scene->count, WORK_NONE, UNCHANGED, repeats);
	walk = stacks_cost(scene->stacks, scene->count, WORK_WALK, UNCHANGED, repeats);
	stats_mark();
	lookup = stacks_cost(scene->stacks, scene->count, WORK_LOOKUP, condition->history, repeats);

	report(row, "frames", (double)frames / scene->count);
	report(row, "walk", walk - nothing);
	report(row, condition->name, lookup - walk);

	/* The figure must be that of the way which it is named for. */
	expect_growth(cached ? "frames_cache" : "frames_page_cache", repeats * frames);
	if (condition->vma_lock)
		expect_growth("deferred_mmap_unlocks", 0);
	if (!condition->vma_lock)
		expect_growth("frames_mmap_lock", repeats * frames);
	else if (!cached || condition->history == AFTER_MMAP)
		expect_growth("frames_vma_lock", repeats * frames);
	else if (has_stats())
		/* The first round has nothing to remember, and answers may expire in another. */
		CHECK(stat_growth("frames_remembered") >= (repeats - 2) * frames);
}

static void measure_shape(const struct shape *shape, enum storage storage, unsigned int mappings,
			  const struct condition *condition)
{
	const struct scene *scene;

	set_knobs(true, true);
	scene = scene_create(shape, storage, mappings);
	for (; condition->name; condition++)
		/* PREEMPT_RT forbids mmap_lock with interrupts off. */
		if (condition->vma_lock || !is_preempt_rt())
			measure(shape->name, scene, storage, condition);
}

static void measure_shapes(enum storage storage, unsigned int mappings, bool recordings,
			   const struct condition *conditions)
{
	/* Loads the program once for all the processes. */
	sample_count();
	for (const struct shape *shape = shapes; shape->name; shape++) {
		pid_t child;

		if (shape->recording && !recordings)
			continue;
		child = spawn();
		if (!child) {
			measure_shape(shape, storage, mappings, conditions);
			exit(0);
		}
		wait_for_success(child);
	}
}

/* Turning the cache off empties it, so those conditions come last. */
static const struct condition on_disk[] = {
	{ "repeated", UNCHANGED, true, true },
	{ "after mmap", AFTER_MMAP, true, true },
	{ "cache off", UNCHANGED, true, false },
	{}
}, without_vma_lock[] = {
	{ "mmap_lock", UNCHANGED, false, true },
	{ "both off", UNCHANGED, false, false },
	{}
}, in_memfd[] = {
	{ "memfd", UNCHANGED, true, true },
	{}
}, remote[] = {
	{ "remote", UNCHANGED, true, true },
	{}
};

void bench_shapes(void)
{
	measure_shapes(ON_DISK, 100, true, on_disk);
	measure_shapes(IN_MEMFD, 100, true, in_memfd);
	if (getenv(REMOTE_VARIABLE))
		measure_shapes(REMOTE, 100, true, remote);
}

void bench_cost(void)
{
	measure_shapes(ON_DISK, 100, true, without_vma_lock);
	measure_shapes(ON_DISK, 10000, false, on_disk);
}
