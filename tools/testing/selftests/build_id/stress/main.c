// SPDX-License-Identifier: GPL-2.0
/*
 * Usage: run_stress [SECONDS]
 *
 * Samples workers that keep changing their mappings, while files are rewritten, caches
 * dropped, CPUs unplugged and the knobs turned. layout.h says how frames are judged.
 */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/personality.h>
#include <sys/sysinfo.h>
#include <sys/wait.h>

#include "lib/events.h"
#include "lib/files.h"
#include "lib/kernel.h"
#include "lib/mounts.h"
#include "sampler.h"

#define DEFAULT_SECONDS 600
#define PROGRESS_SECONDS 60
#define MAX_WORKERS 16

/* How many NMIs are sent between two other disturbances. */
#define NMIS_PER_ROUND 5

static const char *const action_names[NR_ACTIONS] = {
	"maps", "unmaps", "splits", "merges", "moves", "anonymous overlays", "evictions",
	"window changes", "rests", "forks", "execs", "exits",
};

static struct counters *counters;
static unsigned long rewrites, nmis, cache_drops, unplugs, knob_turns;

static bool is_over(void)
{
	return LOAD(counters->stop);
}

static void *keep_a_worker(void *first_seed)
{
	unsigned int seed = (uintptr_t)first_seed;
	char *paths[COLOURS];

	for (int colour = 0; colour < COLOURS; colour++)
		paths[colour] = worker_path(colour);
	while (!is_over()) {
		char *path = paths[rand_r(&seed) % COLOURS];
		char *argument = text("%d", rand_r(&seed) | 1);
		pid_t worker = spawn();

		if (!worker) {
			TRY(personality(ADDR_NO_RANDOMIZE));
			TRY(execle(path, path, argument, NULL, NULL));
		}
		wait_for_success(worker);
		free(argument);
	}
	return NULL;
}

static void *keep_rewriting(void *unused)
{
	unsigned int seed = 1;

	for (; !is_over(); rewrites++) {
		int slot = rewrites % REWRITTEN_FILES;

		sampler_set_version(slot, truth_rewrite(slot));
		/* Long enough, at times, for a fill and for a stale entry to be sampled. */
		usleep(1 << rand_r(&seed) % 17);
	}
	return NULL;
}

static void unplug_a_cpu(void)
{
	int cpu = 1 + unplugs % (get_nprocs() - 1);
	char *online = text("/sys/devices/system/cpu/cpu%d/online", cpu);

	write_text(online, "0");
	usleep(50000);
	write_text(online, "1");
	sampler_restart_timer(cpu);
	unplugs++;
}

static void turn_knobs(void)
{
	/* vma_lock and build_id_cache. Mostly the default, in which the cache stays filled. */
	static const bool settings[][2] = {
		{ 0, 0 }, { 1, 1 }, { 1, 1 }, { 1, 0 }, { 0, 1 }, { 1, 1 },
	};
	const bool *setting = settings[knob_turns++ % ARRAY_SIZE(settings)];

	set_knobs(setting[0], setting[1]);
}

static void *keep_disturbing(void *unused)
{
	for (unsigned long round = 1; !is_over(); round++) {
		for (int i = 0; i < NMIS_PER_ROUND; i++, nmis++) {
			send_nmi();
			usleep(50000);
		}
		/* Periods with no common factor, so that each meets every state of the others. */
		if (round % 2 == 0)
			turn_knobs();
		if (round % 5 == 1) {
			drop_all_caches();
			cache_drops++;
		}
		if (round % 7 == 3)
			unplug_a_cpu();
	}
	return NULL;
}

static bool has_ended(pthread_t thread)
{
	sampler_drain();
	return !pthread_tryjoin_np(thread, NULL);
}

static void run_for(long seconds)
{
	const int workers = get_nprocs() < MAX_WORKERS ? get_nprocs() + 1 : MAX_WORKERS;
	const double start = now();
	pthread_t threads[MAX_WORKERS + 2];
	unsigned long stacks = 0;
	int count = 0, progress = 1;

	for (; count < workers; count++)
		threads[count] = start_thread(keep_a_worker, (void *)(uintptr_t)count);
	threads[count++] = start_thread(keep_rewriting, NULL);
	threads[count++] = start_thread(keep_disturbing, NULL);

	while (now() - start < seconds) {
		stacks += sampler_drain();
		usleep(20000);
		if (now() - start > progress * PROGRESS_SECONDS)
			ksft_print_msg("%d s: %lu stacks\n", progress++ * PROGRESS_SECONDS, stacks);
	}
	STORE(counters->stop, 1);
	/* A lock or a VMA reference that is left behind keeps a worker from ending. */
	for (int i = 0; i < count; i++)
		WAIT_FOR(has_ended(threads[i]));
}

static bool report_activity(void)
{
	bool all = rewrites && nmis && cache_drops && unplugs && knob_turns;

	for (int i = 0; i < NR_ACTIONS; i++) {
		ksft_print_msg("%lu %s\n", counters->done[i], action_names[i]);
		all &= counters->done[i] > 0;
	}
	ksft_print_msg("%lu rewrites, %lu NMIs, %lu cache drops, %lu unplugs, %lu knob settings\n",
		       rewrites, nmis, cache_drops, unplugs, knob_turns);
	return all;
}

static void no_mm_is_left(void)
{
	/* An idle CPU keeps the last mm that it ran. */
	UNTIL(leaked_mms() <= 0)
		for (int cpu = 0; cpu < get_nprocs(); cpu++)
			pin_to_cpu(cpu);
}

static void no_page_is_held(void)
{
	for (int colour = 0; colour < COLOURS; colour++)
		for (int slot = 0; slot < SLOTS; slot++)
			if (!strncmp(slot_path(colour, slot), "ext4/", 5))
				evict(slot_path(colour, slot));
}

static void no_file_is_held(void)
{
	fs_unmount_all();
	if (has_cache())
		WAIT_FOR(stat_growth("cache_entries") <= 0);
}

static void answers_were_remembered(void)
{
	expect_some_growth("frames_remembered");
}

static void check_afterwards(void (*check)(void), const char *name)
{
	pid_t child = spawn();
	int status;

	if (!child) {
		check();
		_exit(0);
	}
	TRY(waitpid(child, &status, 0));
	ksft_test_result(!status, "%s\n", name);
}

int main(int argc, char **argv)
{
	static const char *const types[] = FILE_SYSTEMS;
	const long seconds = argc > 1 ? parse_count(argv[1], "SECONDS") : DEFAULT_SECONDS;
	struct tally total;
	bool active;

	ksft_print_header();
	if (get_nprocs() < 2)
		ksft_exit_fail_msg("two CPUs are needed\n");
	scratch_init();
	for (size_t i = 0; i < ARRAY_SIZE(types); i++)
		fs_mount(types[i]);
	counters = truth_create();
	restore_knobs_at_exit();
	set_knobs(false, false);
	stats_mark();
	set_knobs(true, true);
	ksft_set_plan(8);

	sampler_start();
	run_for(seconds);
	sampler_stop();

	total = sampler_report();
	active = report_activity();
	if (has_stats())
		print_growth();
	ksft_test_result(total.valid && !total.wrong, "no frame is wrong\n");
	ksft_test_result(every_source_resolved(), "every source gave valid frames\n");
	ksft_test_result(active, "every kind of change took place\n");
	check_afterwards(answers_were_remembered, "some frames came from earlier stacks");
	check_afterwards(wait_for_idle_slots, "no slot is left busy");
	check_afterwards(no_mm_is_left, "no reference to an mm is left");
	check_afterwards(no_page_is_held, "no reference to a page is left");
	check_afterwards(no_file_is_held, "no reference to a file, and no cache entry, is left");
	ksft_finished();
}
