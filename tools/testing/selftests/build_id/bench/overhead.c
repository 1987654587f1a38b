// SPDX-License-Identifier: GPL-2.0
/* The system calls that the cache has a hook in. */
#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>

#include "bench.h"
#include "lib/files.h"
#include "lib/kernel.h"

/* Many files, since a path's cost depends on where its name hashes in this boot. */
#define FILES 31
#define REPEATS (11 * FILES)

static double nothing(const char *path)
{
	return TIMED();
}

static double execute(const char *path)
{
	char *const argv[] = { (char *)path, NULL };
	pid_t child;

	return TIMED(CHECK(!posix_spawn(&child, path, NULL, NULL, argv, argv + 1));
		     wait_for_success(child));
}

static double map_with(const char *path, int protection)
{
	int fd = TRY(open(path, O_RDONLY));
	void *mapping;
	double cost = TIMED(mapping = mmap(NULL, PAGE, protection, MAP_PRIVATE, fd, 0));

	TRY(munmap(mapping, PAGE));
	close(fd);
	return cost;
}

static double map_plain(const char *path)
{
	return map_with(path, PROT_READ);
}

static double map_executable(const char *path)
{
	return map_with(path, PROT_READ | PROT_EXEC);
}

static double open_to_write(const char *path)
{
	int fd;
	double cost = TIMED(fd = open(path, O_WRONLY));

	TRY(close(fd));
	return cost;
}

static double fill(const char *path)
{
	open_to_write(path);
	return map_executable(path);
}

static double invalidate(const char *path)
{
	map_executable(path);
	return open_to_write(path);
}

static const struct {
	const char *name;
	double (*once)(const char *path);
	/* A counter that shows the cache doing what the name says. */
	const char *counter;
	long growth;
} operations[] = {
	/* First, while no file has been executed. */
	{ "open for writing", open_to_write, "cache_invalidations", 0 },
	{ "mmap, not executable", map_plain, "cache_fills_mmap", 0 },
	{ "mmap, executable, of a cached file", map_executable, "cache_fills_mmap", FILES },
	{ "spawn, exec, exit and wait", execute, "cache_fills_mmap", 0 },
	{ "once per file: the mmap that fills", fill, "cache_fills_mmap", REPEATS },
	{ "once per file: the open that invalidates", invalidate, "cache_invalidations", REPEATS },
};

static char *paths[FILES];

static double typical_cost(double (*once)(const char *path))
{
	double costs[REPEATS];

	for (unsigned int i = 0; i < REPEATS; i++)
		costs[i] = once(paths[i % FILES]);
	/* Interrupts and allocator refills only ever add, so the lower half is the steadier. */
	return quantile(costs, REPEATS, 0.25);
}

void bench_overhead(void)
{
	double clock_cost = typical_cost(nothing);

	copy_file(installed("nothing"), "original");
	for (unsigned int i = 0; i < FILES; i++) {
		paths[i] = text("program-%02u", i);
		copy_file("original", paths[i]);
	}
	/* Or writeback would run in the middle of a measurement. */
	TRY(syncfs(TRY(open(".", O_RDONLY | O_CLOEXEC))));

	for (size_t i = 0; i < ARRAY_SIZE(operations); i++) {
		stats_mark();
		report(operations[i].name, "cost", typical_cost(operations[i].once) - clock_cost);
		if (has_cache())
			expect_growth(operations[i].counter, operations[i].growth);
	}
}
