// SPDX-License-Identifier: GPL-2.0
/*
 * Usage: ring_costs OBJECT
 *
 * For each size of a sample, prints the nanoseconds that each program of
 * ring_costs.bpf.c takes to send one.
 */
#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <err.h>
#include <time.h>

#include "layouts.h"

#define RING_BYTES	(2 << 20)
/* Few enough for either ring to hold them all. */
#define RUNS		200

static long cost(struct bpf_object *object, const char *name, __u64 bytes)
{
	LIBBPF_OPTS(bpf_test_run_opts, run, .ctx_in = &bytes, .ctx_size_in = sizeof(bytes));
	int program = bpf_program__fd(bpf_object__find_program_by_name(object, name));
	struct timespec start, end;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &start);
	for (int i = 0; i < RUNS; i++) {
		if (bpf_prog_test_run_opts(program, &run) || run.retval)
			errx(1, "%s failed", name);
	}
	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &end);
	return ((end.tv_sec - start.tv_sec) * 1000000000 + end.tv_nsec - start.tv_nsec) / RUNS;
}

int main(int argc, char **argv)
{
	struct settings settings = { .rings = 1, .ring_bytes = RING_BYTES };
	struct bpf_object *object = bpf_object__open(argv[1]);
	struct bpf_map *rings;

	if (!object)
		err(1, "%s", argv[1]);
	rings = bpf_object__find_map_by_name(object, "rings");
	bpf_map__set_max_entries(rings, 1);
	bpf_map__set_value_size(rings, sizeof(struct ring) + RING_BYTES + MAX_SAMPLE_BYTES);
	bpf_map__set_max_entries(bpf_object__find_map_by_name(object, "doorbell"), 1 << 16);
	bpf_map__set_initial_value(bpf_object__find_map_by_name(object, ".rodata"), &settings,
				   sizeof(settings));
	if (bpf_object__load(object))
		err(1, "cannot load %s", argv[1]);

	for (int bytes = 256; bytes <= 4096; bytes *= 4) {
		long base = cost(object, "nothing", bytes);

		printf("%d %ld ", bytes, cost(object, "own_ring", bytes) - base);
		printf("%ld\n", cost(object, "ring_buffer", bytes) - base);
	}
	return 0;
}
