// SPDX-License-Identifier: GPL-2.0
/*
 * Usage: ring_cost OBJECT DEPTH
 *
 * Has a build of ring_cost.bpf.c sample this program under DEPTH more frames.
 * Prints the bytes in a sample, and the nanoseconds to take and to receive one.
 */
#include <bpf/libbpf.h>
#include <err.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "layouts.h"

#define RING_BYTES	(2 << 20)
#define MAX_SAMPLE_BYTES (8 << 10)
#define STRIDE		(sizeof(struct ring) + RING_BYTES + MAX_SAMPLE_BYTES)
#define BATCH		100
#define BATCHES		50

static struct ring_buffer *buffer;
static struct ring *ring;
static long samples, bytes;

static int receive(void *unused, void *sample, size_t size)
{
	/* The rings' wake-ups are shorter than a sample. */
	if (size >= sizeof(struct sample)) {
		samples++;
		bytes += size;
	}
	return 0;
}

static void drain(void)
{
	ring_buffer__consume(buffer);
	while (ring->tail != __atomic_load_n(&ring->head, __ATOMIC_ACQUIRE)) {
		struct sample *sample = (void *)ring->data + ring->tail % RING_BYTES;

		receive(NULL, sample, sample->length);
		__atomic_store_n(&ring->tail, ring->tail + sample->length, __ATOMIC_RELEASE);
	}
}

static void sample_at(int depth)
{
	if (depth) {
		sample_at(depth - 1);
		return;
	}
	for (int batch = 0; batch < BATCHES; batch++) {
		for (int i = 0; i < BATCH; i++)
			getppid();
		drain();
	}
}

static long nanoseconds(int depth)
{
	struct timespec start, end;

	clock_gettime(CLOCK_MONOTONIC, &start);
	sample_at(depth);
	clock_gettime(CLOCK_MONOTONIC, &end);
	return (end.tv_sec - start.tv_sec) * 1000000000 + end.tv_nsec - start.tv_nsec;
}

static struct bpf_program *load(const char *path)
{
	struct settings settings = {
		.rings = 1,
		.rings_per_cpu = 1,
		.ring_bytes = RING_BYTES,
		.max_unwound_frames = MAX_WALKED_FRAMES,
		.max_sample_bytes = MAX_SAMPLE_BYTES,
	};
	struct bpf_object *object = bpf_object__open(path);
	struct bpf_map *rings, *wakeups;

	if (!object)
		err(1, "%s", path);
	rings = bpf_object__find_map_by_name(object, "rings");
	wakeups = bpf_object__find_map_by_name(object, "wakeups");
	if (bpf_map__set_initial_value(bpf_object__find_map_by_name(object, ".rodata"), &settings,
				       sizeof(settings)) ||
	    bpf_map__set_max_entries(rings, 1) || bpf_map__set_value_size(rings, STRIDE) ||
	    bpf_map__set_max_entries(wakeups, RING_BYTES) || bpf_object__load(object))
		err(1, "cannot load %s", path);
	ring = mmap(NULL, STRIDE, PROT_READ | PROT_WRITE, MAP_SHARED, bpf_map__fd(rings), 0);
	buffer = ring_buffer__new(bpf_map__fd(wakeups), receive, NULL, NULL);
	if (ring == MAP_FAILED || !buffer)
		err(1, "cannot map the rings");
	return bpf_object__next_program(object, NULL);
}

int main(int argc, char **argv)
{
	struct bpf_program *program;
	long bare, sampled;
	int depth;

	if (argc != 3)
		errx(2, "usage: ring_cost OBJECT DEPTH");
	program = load(argv[1]);
	depth = atoi(argv[2]);
	bare = nanoseconds(depth);
	if (!bpf_program__attach(program))
		err(1, "cannot attach");
	/* The first pass has the unwind tables read, and touches the memory. */
	nanoseconds(depth);
	samples = 0;
	bytes = 0;
	sampled = nanoseconds(depth);
	if (samples != BATCH * BATCHES)
		errx(1, "%ld samples came", samples);
	printf("%ld %ld\n", bytes / samples, (sampled - bare) / samples);
	return 0;
}
