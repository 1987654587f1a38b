// SPDX-License-Identifier: GPL-2.0
/*
 * Takes the stacks, and keeps the set of processes that are followed.
 *
 * Runs in any context, NMI included. src/record/bpf.rs shares the layout of the
 * settings and the counters, sample_rings.rs that of a ring, and events.rs that
 * of a sample.
 */
#include <stdbool.h>
#include <linux/bpf.h>
#ifdef TARGET_x86_64
#include <linux/bpf_perf_event.h>
#endif
#include <bpf/bpf_helpers.h>
#include <bpf/bpf_core_read.h>

char LICENSE[] SEC("license") = "GPL";

#define MAX_FRAMES		127
#define ADDRESS_BYTES		sizeof(__u64)
#define FRAME_BYTES		sizeof(struct bpf_stack_build_id)
#define SPARE_BYTES		256
#define SPARE_RINGS		3
#define PATIENCE		32
#define MAX_PID_NS_LEVEL	32

/* Only the fields that are read. libbpf finds their offsets in the kernel's BTF. */
#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct ns_common {
	unsigned int inum;
};

struct pid_namespace {
	struct ns_common ns;
};

struct upid {
	int nr;
	struct pid_namespace *ns;
};

struct pid {
	unsigned int level;
	struct upid numbers[1];
};

struct mm_struct {
	unsigned long start_code;
};

struct signal_struct {
	struct {
		int counter;
	} live;
};

struct task_struct {
	int tgid;
	struct mm_struct *mm;
	struct task_struct *real_parent;
	struct task_struct *group_leader;
	struct pid *thread_pid;
	struct signal_struct *signal;
};
#pragma clang attribute pop

const volatile struct {
	/* The inode of bidprof's PID namespace, or 0 for the initial one. */
	__u32 pid_namespace;
	__u32 own_pid;
	__u32 follow_all;
	__u32 rings, rings_per_cpu;
	/* A power of two. */
	__u32 ring_bytes;
} settings;

struct {
	__u64 lost_samples;
	__u64 unfollowed;
} counters;

struct sample {
	__u64 time;
	__u32 length;
	__u32 pid;
	__u16 source;
	__u16 kernel_bytes;
	__u16 user_bytes;
	/* If 0, the user frames are plain addresses. */
	__u16 looked_up;
	char thread[16];
	/* Kernel addresses, then at once the user frames. */
	__u8 frames[MAX_FRAMES * (ADDRESS_BYTES + FRAME_BYTES)];
};

/*
 * Stacks are taken straight into memory that bidprof has mapped, since sending
 * them through a perf or BPF ring buffer costs about as much as taking them.
 *
 * head and tail count bytes. A sample never wraps: it runs on past ring_bytes,
 * and as many bytes at the start stay unused. Only bidprof writes tail, and
 * only the holder of busy writes the rest.
 */
struct ring {
	__u64 head;
	__u64 busy;
	/* The most bytes that a stack has needed, and a margin. */
	__u32 kernel_room, address_room, frame_room;
	/* The last process, and its samples since a lookup last gave an ID. */
	__u32 pid, fruitless;
	__u64 tail __attribute__((aligned(64)));
	/* ring_bytes, and room for one more sample. */
	__u8 data[] __attribute__((aligned(64)));
};

/* bidprof sets their number and size. A uprobe's program can be preempted in its ring. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(key_size, 4);
} rings SEC(".maps");

/* Wakes bidprof when a quarter of a ring has been written. bidprof sets its size. */
struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
} doorbell SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 16384);
	__type(key, __u32);
	__type(value, __u8);
} followed SEC(".maps");

static struct task_struct *current_task(void)
{
	return (struct task_struct *)bpf_get_current_task();
}

/* The process ID as bidprof sees it, or 0 outside its namespace. */
static __u32 pid_of(struct task_struct *task)
{
	struct upid *upid;
	struct pid *pid;
	__u32 level;

	if (!settings.pid_namespace)
		return BPF_CORE_READ(task, tgid);

	pid = BPF_CORE_READ(task, group_leader, thread_pid);
	level = BPF_CORE_READ(pid, level);
	for (__u32 i = 1; i <= MAX_PID_NS_LEVEL && i <= level; i++) {
		upid = (void *)pid + bpf_core_field_offset(struct pid, numbers) +
		       i * bpf_core_type_size(struct upid);
		if (BPF_CORE_READ(upid, ns, ns.inum) == settings.pid_namespace)
			return BPF_CORE_READ(upid, nr);
	}
	return 0;
}

static __always_inline __u32 current_pid(void)
{
	return settings.pid_namespace ? pid_of(current_task()) : bpf_get_current_pid_tgid() >> 32;
}

static __always_inline bool is_followed(__u32 pid)
{
	return bpf_map_lookup_elem(&followed, &pid);
}

static void follow(__u32 pid)
{
	__u8 yes = 1;

	if (bpf_map_update_elem(&followed, &pid, &yes, BPF_ANY))
		__sync_fetch_and_add(&counters.unfollowed, 1);
}

static __always_inline struct ring *claim_ring(void)
{
	__u32 cpu = bpf_get_smp_processor_id();

	for (__u32 i = 0; i <= SPARE_RINGS; i++) {
		__u32 key = (cpu * settings.rings_per_cpu + i) % settings.rings;
		struct ring *ring = bpf_map_lookup_elem(&rings, &key);

		if (ring && !__sync_lock_test_and_set(&ring->busy, 1))
			return ring;
	}
	return NULL;
}

/* Late in execve, the old program's registers meet the new one's mappings. */
static __always_inline bool has_user_stack(void)
{
	struct task_struct *task = current_task();

	return BPF_CORE_READ(task, mm, start_code);
}

/*
 * The helper zeroes what it leaves unused of its buffer, and most stacks are far
 * shorter than the limit. So offer what earlier ones needed, and all only if
 * that fills up. The offer never shrinks: on a stock kernel, a second lookup in
 * one interrupt gives raw frames, so it must be rare.
 */
static __always_inline __u64 get_stack(void *ctx, void *frames, __u32 *room, __u64 flags)
{
	const __u64 unit = flags & BPF_F_USER_BUILD_ID ? FRAME_BYTES : ADDRESS_BYTES;
	const __u64 most = MAX_FRAMES * unit;
	__u64 offer = *room, size = offer;

	if (offer > 0 && offer < most)
		size = bpf_get_stack(ctx, frames, offer, flags);
	if (size == offer)
		size = bpf_get_stack(ctx, frames, most, flags);
	barrier_var(size);
	if (size > most)
		return 0;
	if (size + SPARE_BYTES > offer)
		*room = size + SPARE_BYTES;
	return size;
}

static __always_inline bool has_id(const struct bpf_stack_build_id *frames, __u64 size)
{
	for (__u32 i = 0; i < MAX_FRAMES && i * FRAME_BYTES < size; i++) {
		if (frames[i].status == BPF_STACK_BUILD_ID_VALID)
			return true;
	}
	return false;
}

/*
 * Some processes never get an ID, as Go programs on a stock kernel, and a lookup
 * that fails is the dearest. After PATIENCE such samples in a row, only one in
 * PATIENCE tries. The others have the same raw frames as they would have had.
 */
static __always_inline __u64 get_user_stack(void *ctx, struct ring *ring, struct sample *sample,
					    void *frames)
{
	__u32 fruitless = ring->pid == sample->pid ? ring->fruitless : 0;
	__u64 size;

	ring->pid = sample->pid;
	ring->fruitless = fruitless + 1;
	sample->looked_up = fruitless < PATIENCE || fruitless % PATIENCE == 0;
	if (!sample->looked_up)
		return get_stack(ctx, frames, &ring->address_room, BPF_F_USER_STACK);

	size = get_stack(ctx, frames, &ring->frame_room, BPF_F_USER_STACK | BPF_F_USER_BUILD_ID);
	if (has_id(frames, size))
		ring->fruitless = 0;
	return size;
}

/* Returns false if the ring is full. */
static __always_inline bool send(void *ctx, struct ring *ring, __u32 pid, __u16 source,
				 bool in_user_mode)
{
	__u64 head = ring->head, kernel = 0, user = 0, length;
	struct sample *sample = (void *)ring->data + (head & (settings.ring_bytes - 8));

	if (head - *(volatile __u64 *)&ring->tail > settings.ring_bytes - sizeof(*sample))
		return false;

	sample->pid = pid;
	sample->source = source;
	bpf_get_current_comm(sample->thread, sizeof(sample->thread));
	if (!in_user_mode)
		kernel = get_stack(ctx, sample->frames, &ring->kernel_room, 0);
	if (!kernel || has_user_stack())
		user = get_user_stack(ctx, ring, sample, sample->frames + kernel);

	length = offsetof(struct sample, frames) + kernel + user;
	sample->kernel_bytes = kernel;
	sample->user_bytes = user;
	sample->length = length;
	sample->time = bpf_ktime_get_ns();
	/* A full barrier: after the sample, and before the release of busy. */
	__sync_lock_test_and_set(&ring->head, head + length);

	if ((head ^ (head + length)) >= settings.ring_bytes / 4)
		bpf_ringbuf_output(&doorbell, &ring->head, sizeof(ring->head), BPF_RB_FORCE_WAKEUP);
	return true;
}

static __always_inline int record(void *ctx, bool is_probe, bool in_user_mode)
{
	__u32 pid = current_pid();
	struct ring *ring;
	bool sent = false;

	/* A probe on bidprof's own work would feed itself. */
	if (!pid || (is_probe && pid == settings.own_pid))
		return 0;
	if (!settings.follow_all && !is_followed(pid))
		return 0;

	ring = claim_ring();
	if (ring) {
		sent = send(ctx, ring, pid, is_probe ? bpf_get_attach_cookie(ctx) : 0, in_user_mode);
		ring->busy = 0;
	}
	if (!sent)
		__sync_fetch_and_add(&counters.lost_samples, 1);
	return 0;
}

/* False where it is not known, which only costs a walk that finds nothing. */
static __always_inline bool interrupted_user_mode(void *ctx)
{
#ifdef TARGET_x86_64
	return ((struct bpf_perf_event_data *)ctx)->regs.cs & 3;
#else
	return false;
#endif
}

SEC("perf_event")
int on_tick(void *ctx)
{
	return record(ctx, false, interrupted_user_mode(ctx));
}

SEC("kprobe")
int on_probe(void *ctx)
{
	return record(ctx, true, false);
}

SEC("tracepoint")
int on_tracepoint(void *ctx)
{
	return record(ctx, true, false);
}

/* Follows bidprof's command from its exec, not while it is still a copy of bidprof. */
SEC("raw_tp/sched_process_exec")
int on_exec(void *ctx)
{
	struct task_struct *task = current_task();

	if (pid_of(BPF_CORE_READ(task, real_parent)) == settings.own_pid)
		follow(current_pid());
	return 0;
}

SEC("raw_tp/sched_process_fork")
int on_fork(struct bpf_raw_tracepoint_args *ctx)
{
	__u32 parent = current_pid(), child;

	if (!is_followed(parent))
		return 0;
	child = pid_of((struct task_struct *)ctx->args[1]);
	if (child != parent)
		follow(child);
	return 0;
}

SEC("raw_tp/sched_process_exit")
int on_exit(void *ctx)
{
	struct task_struct *task = current_task();
	__u32 pid = current_pid();

	if (is_followed(pid) && !BPF_CORE_READ(task, signal, live.counter))
		bpf_map_delete_elem(&followed, &pid);
	return 0;
}
