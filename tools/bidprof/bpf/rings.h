/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Stacks are written straight into memory that bidprof has mapped. The BPF ring
 * buffer would cost a copy and a lock that all CPUs share.
 */
#pragma once

#include "tasks.h"

/* Each value is a struct ring. bidprof sets their number and size. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(key_size, 4);
} rings SEC(".maps");

/* bidprof sets its size. */
struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
} wakeups SEC(".maps");

static __always_inline void wake_recorder(void)
{
	__u64 nothing = 0;

	bpf_ringbuf_output(&wakeups, &nothing, sizeof(nothing), BPF_RB_FORCE_WAKEUP);
}

/*
 * Returns a ring with `room` bytes free, or counts `samples` as lost. The CPU's own
 * ring can be busy, since a uprobe's program can be preempted while it holds one.
 */
static __always_inline struct ring *claim_ring(__u32 room, __u32 samples)
{
	__u32 cpu = bpf_get_smp_processor_id();

#pragma nounroll
	for (__u32 i = 0; i <= SPARE_RINGS; i++) {
		__u32 key = (cpu * settings.rings_per_cpu + i) % settings.rings;
		struct ring *ring = bpf_map_lookup_elem(&rings, &key);

		if (!ring || __sync_lock_test_and_set(&ring->busy, 1))
			continue;
		if (ring->head - *(volatile __u64 *)&ring->tail <= settings.ring_bytes - room)
			return ring;
		ring->busy = 0;
		break;
	}
	__sync_fetch_and_add(&counters.lost_samples, samples);
	return NULL;
}

static __always_inline struct sample *next_sample(struct ring *ring)
{
	return (void *)ring->data + (ring->head & (settings.ring_bytes - 8));
}

static __always_inline void send_and_release(struct ring *ring, struct sample *sample,
					     __u64 frame_bytes)
{
	__u64 head = ring->head, length = sizeof(*sample) + frame_bytes;

	sample->length = length;
	sample->time = bpf_ktime_get_ns();
	/* A full barrier: head moves after the sample is written, and before busy is cleared. */
	__sync_lock_test_and_set(&ring->head, head + length);
	ring->busy = 0;

	if ((head ^ (head + length)) >= settings.ring_bytes / 4)
		wake_recorder();
}
