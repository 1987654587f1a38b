// SPDX-License-Identifier: GPL-2.0
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/utsname.h>

#include "files.h"
#include "kernel.h"
#include "util.h"

static struct stats mark;

static struct {
	pid_t owner;
	bool vma_lock, cache;
} saved;

/* A file that the kernel has if it has the function. */
struct feature {
	const char *file, *function;
	bool known_absent;
};

static bool is_there(struct feature *feature)
{
	if (feature->known_absent)
		return false;
	if (!access(feature->file, F_OK))
		return true;
	TRY(access("/proc/kallsyms", R_OK));
	if (file_has_text("/proc/kallsyms", text(" %s\n", feature->function)))
		fail("%s is missing, though the kernel has %s()", feature->file, feature->function);
	feature->known_absent = true;
	return false;
}

bool has_stats(void)
{
	static struct feature lookup = { STATS_FILE, "build_id_resolve_stack" };

	return is_there(&lookup);
}

bool has_cache(void)
{
	static struct feature cache = { CACHE_KNOB, "user_stack_forget_inode" };

	return is_there(&cache);
}

bool is_preempt_rt(void)
{
	struct utsname name;

	TRY(uname(&name));
	return strstr(name.version, "PREEMPT_RT");
}

void set_knobs(bool vma_lock, bool cache)
{
	if (has_stats())
		write_text(VMA_LOCK_KNOB, vma_lock ? "1" : "0");
	if (has_cache())
		write_text(CACHE_KNOB, cache ? "1" : "0");
}

static void restore_knobs(void)
{
	if (getpid() == saved.owner)
		set_knobs(saved.vma_lock, saved.cache);
}

void restore_knobs_at_exit(void)
{
	saved.owner = getpid();
	saved.vma_lock = has_stats() && read_number(VMA_LOCK_KNOB);
	saved.cache = has_cache() && read_number(CACHE_KNOB);
	atexit(restore_knobs);
}

void stats_read(struct stats *stats)
{
	FILE *file = fopen(STATS_FILE, "re");
	unsigned int i = 0;

	if (!file)
		fail("cannot open %s: %m", STATS_FILE);
	while (fscanf(file, "%39s %ld", stats->lines[i].name, &stats->lines[i].value) == 2)
		CHECK(++i < ARRAY_SIZE(stats->lines));
	CHECK(feof(file));
	stats->count = i;
	fclose(file);
}

long stats_get(const struct stats *stats, const char *name)
{
	bool found = false;
	long sum = 0;

	for (unsigned int i = 0; i < stats->count; i++) {
		if (!fnmatch(name, stats->lines[i].name, 0)) {
			sum += stats->lines[i].value;
			found = true;
		}
	}
	if (!found)
		fail("%s has no line '%s'", STATS_FILE, name);
	return sum;
}

long stat_now(const char *name)
{
	struct stats stats;

	stats_read(&stats);
	return stats_get(&stats, name);
}

void stats_mark(void)
{
	if (has_stats())
		stats_read(&mark);
}

long stat_growth(const char *name)
{
	return stat_now(name) - stats_get(&mark, name);
}

void print_growth(void)
{
	struct stats stats;

	stats_read(&stats);
	for (unsigned int i = 0; i < stats.count; i++) {
		long growth = stats.lines[i].value - stats_get(&mark, stats.lines[i].name);

		if (growth)
			ksft_print_msg("  %s %+ld\n", stats.lines[i].name, growth);
	}
}

void expect_growth(const char *name, long growth)
{
	if (has_stats() && stat_growth(name) != growth) {
		print_growth();
		fail("%s should have grown by %ld", name, growth);
	}
}

void expect_some_growth(const char *name)
{
	if (has_stats() && stat_growth(name) <= 0) {
		print_growth();
		fail("%s should have grown", name);
	}
}

void wait_for_idle_slots(void)
{
	if (has_stats())
		WAIT_FOR(stat_now("*slots_busy") == 0);
}
