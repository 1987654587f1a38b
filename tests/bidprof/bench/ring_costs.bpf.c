// SPDX-License-Identifier: GPL-2.0
/* Two ways to send a sample whose size is known only once its stack has been taken. */
#include "rings.h"

char LICENSE[] SEC("license") = "GPL";

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__uint(key_size, 4);
	__uint(value_size, MAX_SAMPLE_BYTES);
} scratch SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 2 << 20);
} shared SEC(".maps");

SEC("raw_tp")
int nothing(struct bpf_raw_tracepoint_args *ctx)
{
	return 0;
}

SEC("raw_tp")
int own_ring(struct bpf_raw_tracepoint_args *ctx)
{
	struct ring *ring = claim_ring(MAX_SAMPLE_BYTES);

	if (!ring)
		return 1;
	send_and_release(ring, next_sample(ring), ctx->args[0] - sizeof(struct sample));
	return 0;
}

/* A reservation has a fixed size, which would have to be that of the deepest stack. */
SEC("raw_tp")
int ring_buffer(struct bpf_raw_tracepoint_args *ctx)
{
	__u32 zero = 0;
	struct sample *sample = bpf_map_lookup_elem(&scratch, &zero);
	__u64 bytes = ctx->args[0];

	if (!sample || bytes > MAX_SAMPLE_BYTES)
		return 1;
	sample->time = bpf_ktime_get_ns();
	return !!bpf_ringbuf_output(&shared, sample, bytes, BPF_RB_NO_WAKEUP);
}
