// SPDX-License-Identifier: GPL-2.0
/*
 * Usage: bench SECTION...
 *
 * Measures the running kernel, whichever build ID lookup it has. Fails if a frame
 * is wrong, or if one whose cost is measured is not resolved.
 *
 * BENCH_REMOTE may name a writable directory on 9p, NFS or FUSE, for `shapes`.
 */
#include <stdio.h>
#include <stdlib.h>

#include "bench.h"
#include "lib/files.h"
#include "lib/kernel.h"
#include "lib/mounts.h"

/* It shares its code with the unwinder's tests. */
static void bench_unwind(void)
{
	TRY(execl(installed("../unwind_bench"), "unwind_bench", NULL));
}

static const struct section {
	const char *name;
	void (*run)(void);
} sections[] = {
	{ "cost", bench_cost },
	{ "overhead", bench_overhead },
	{ "scale", bench_scale },
	{ "shapes", bench_shapes },
	{ "share", bench_share },
	{ "sizes", bench_sizes },
	{ "unwind", bench_unwind },
	{ "worst", bench_worst },
	{ "writer", bench_writer },
	{ "writer-sampled", bench_writer_sampled },
}, *current;

void report(const char *row, const char *column, double value)
{
	printf("%s\t%s\t%s\t%.3f\n", current->name, row, column, value);
	fflush(stdout);
}

static int compare(const void *left, const void *right)
{
	double a = *(const double *)left, b = *(const double *)right;

	return (a > b) - (a < b);
}

double quantile(double *values, size_t count, double fraction)
{
	qsort(values, count, sizeof(*values), compare);
	return values[(size_t)((count - 1) * fraction + 0.5)];
}

static const struct section *find_section(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(sections); i++)
		if (!strcmp(sections[i].name, name))
			return &sections[i];
	printf("# The sections are:");
	for (size_t i = 0; i < ARRAY_SIZE(sections); i++)
		printf(" %s", sections[i].name);
	printf("\n");
	fail("'%s' is not a section", name);
}

int main(int argc, char **argv)
{
	for (int i = 1; i < argc; i++)
		find_section(argv[i]);
	if (argc < 2)
		find_section("");

	scratch_init();
	restore_knobs_at_exit();
	for (int i = 1; i < argc; i++) {
		pid_t child;

		current = find_section(argv[i]);
		fs_enter("ext4");
		set_knobs(true, true);
		child = spawn();
		if (!child) {
			pin_to_cpu(0);
			current->run();
			exit(0);
		}
		wait_for_success(child);
	}
	return 0;
}
