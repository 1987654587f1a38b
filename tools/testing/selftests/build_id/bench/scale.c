// SPDX-License-Identifier: GPL-2.0
/* A hit, and the cache's memory, with few files cached and with many. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/param.h>

#include "bench.h"
#include "lib/kernel.h"
#include "lib/mounts.h"
#include "sampler.h"

#define FEW 100
#define MANY 100000
#define REPEATS 9

/* Empty files are the cheapest to make. That they have no ID takes an entry like any other. */
static void cache_empty_files(unsigned int count)
{
	int directory = TRY(open(fs_mount("tmpfs"), O_PATH));
	char *place = NULL, name[16];

	while (count--) {
		int fd;

		sprintf(name, "%x", count);
		fd = TRY(openat(directory, name, O_RDONLY | O_CREAT | O_EXCL, 0755));
		place = mmap(place, PAGE, PROT_READ | PROT_EXEC,
			     MAP_PRIVATE | (place ? MAP_FIXED : 0), fd, 0);
		CHECK(place != MAP_FAILED);
		close(fd);
	}
	TRY(munmap(place, PAGE));
	close(directory);
}

/* A stack of one frame in each library, so that the table's share of the cost is at its largest. */
static void measure(const char *row, const struct mapping *libraries)
{
	double total = 0, most = 0;
	struct stack stack;

	stats_mark();
	for (unsigned int i = 0; i < FEW; i++) {
		double cost;

		stack_start_in(&stack, &libraries[i]);
		cost = lookup_cost(&stack, REPEATS);
		total += cost;
		most = MAX(most, cost);
	}
	report(row, "mean", total / FEW);
	report(row, "most", most);
	if (!has_cache())
		return;
	expect_growth("frames_cache", FEW * REPEATS);
	report(row, "entries", stat_now("cache_entries"));
	report(row, "bytes", stat_now("cache_bytes"));
	report(row, "bucket bytes", stat_now("cache_bucket_bytes"));
}

void bench_scale(void)
{
	static struct mapping libraries[FEW];

	set_knobs(true, false);
	set_knobs(true, true);
	for (unsigned int i = 0; i < FEW; i++)
		libraries[i] = library_create(i, NULL);
	measure("few", libraries);
	if (!has_cache())
		return;

	/* Half are made again, so that both the oldest and the newest entries are hit. */
	cache_empty_files(MANY - FEW - FEW / 2);
	for (unsigned int i = 0; i < FEW; i += 2)
		libraries[i] = library_create(FEW + i, libraries[i].start);
	CHECK(stat_now("cache_entries") >= MANY - MANY / 100);
	measure("many", libraries);
}
