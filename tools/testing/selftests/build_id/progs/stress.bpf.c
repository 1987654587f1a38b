// SPDX-License-Identifier: GPL-2.0
/* Samples the stress test's workers from everywhere, and keeps track of their mms. */
#include <stdbool.h>
#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>
#include <bpf/bpf_core_read.h>

#include "kernel_types.h"
#include "nmi.h"
#include "stress.h"

#define RING_SIZE (4 * 1024 * 1024)

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, RING_SIZE);
} samples SEC(".maps");

/* The mms that workers have run in, and that are not freed yet. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 4096);
	__type(key, __u64);
	__type(value, __u8);
} live_mms SEC(".maps");

__u64 finished_versions[REWRITTEN_FILES];
__u64 mms_seen;

/* Negative for a task that is no worker. */
static __always_inline int current_colour(void)
{
	const int length = sizeof(WORKER_NAME) - 1;
	char name[16];

	bpf_get_current_comm(name, sizeof(name));
	return bpf_strncmp(name, length, WORKER_NAME) ? -1 : name[length] - '0';
}

/* Whether execve() has given the task its new name, and has not returned yet. */
static __always_inline bool is_late_in_exec(void)
{
	struct task_struct *task = bpf_get_current_task_btf();
	char name[16];

	bpf_get_current_comm(name, sizeof(name));
	return name[sizeof(WORKER_NAME)] != STARTED_MARK &&
	       BPF_CORE_READ_BITFIELD_PROBED(task, in_execve);
}

/* No lookup is made unless there is room for it, so that every frame gets checked. */
static __always_inline void take_sample(void *ctx, __u32 source, int colour)
{
	struct sample *sample = bpf_ringbuf_reserve(&samples, sizeof(*sample), 0);
	long size;

	if (!sample)
		return;
	sample->source = source;
	sample->colour = colour;
	sample->is_late_in_exec = is_late_in_exec();
	for (int i = 0; i < REWRITTEN_FILES; i++)
		sample->versions[i] = finished_versions[i];
	bpf_get_stack(ctx, sample->ips, sizeof(sample->ips), BPF_F_USER_STACK);
	size = bpf_get_stack(ctx, sample->frames, sizeof(sample->frames),
			     BPF_F_USER_STACK | BPF_F_USER_BUILD_ID);
	bpf_get_stack(ctx, sample->ips_after, sizeof(sample->ips_after), BPF_F_USER_STACK);
	sample->length = size < 0 ? size : (__u64)size / sizeof(sample->frames[0]);
	bpf_ringbuf_submit(sample, BPF_RB_NO_WAKEUP);
}

static __always_inline int sample_worker(void *ctx, __u32 source)
{
	int colour = current_colour();

	if (colour >= 0)
		take_sample(ctx, source, colour);
	return 0;
}

/* Half of the ring is kept for interrupts, which the other sources would crowd out. */
static __always_inline bool ring_is_crowded(void)
{
	return bpf_ringbuf_query(&samples, BPF_RB_AVAIL_DATA) > RING_SIZE / 2;
}

SEC("perf_event")
int on_timer(void *ctx)
{
	sample_worker(ctx, FROM_TIMER);
	return sample_worker(ctx, FROM_TIMER);
}

SEC("raw_tp")
int on_nmi(struct bpf_raw_tracepoint_args *ctx)
{
	if (!is_nmi(ctx))
		return 0;
	sample_worker(ctx, FROM_NMI);
	return sample_worker(ctx, FROM_NMI);
}

SEC("uprobe.s")
int on_uprobe(void *ctx)
{
	return ring_is_crowded() ? 0 : sample_worker(ctx, FROM_SLEEPABLE);
}

/* The cookie holds the source, and above that a mask that thins out frequent events. */
static __always_inline int sample_tracepoint(void *ctx)
{
	__u64 cookie = bpf_get_attach_cookie(ctx);

	if (bpf_get_prandom_u32() & (cookie >> 32) || ring_is_crowded())
		return 0;
	return sample_worker(ctx, cookie);
}

SEC("raw_tp")
int on_tracepoint(void *ctx)
{
	return sample_tracepoint(ctx);
}

/* A second program, because BPF never lets one run inside itself. */
SEC("raw_tp")
int on_lookup_tracepoint(void *ctx)
{
	return sample_tracepoint(ctx);
}

SEC("raw_tp/sched_process_exec")
int exec_ends(void *ctx)
{
	__u64 mm = (__u64)bpf_get_current_task_btf()->mm;
	__u8 live = 1;

	if (current_colour() >= 0 && !bpf_map_update_elem(&live_mms, &mm, &live, BPF_ANY))
		__sync_fetch_and_add(&mms_seen, 1);
	return 0;
}

SEC("fentry/__mmdrop")
int mm_is_freed(__u64 *ctx)
{
	__u64 mm = ctx[0];

	bpf_map_delete_elem(&live_mms, &mm);
	return 0;
}

char LICENSE[] SEC("license") = "GPL";
