// SPDX-License-Identifier: GPL-2.0
/*
 * Takes the stacks, and keeps the set of processes that are followed.
 *
 * Runs in any context, NMI included. src/record/bpf.rs shares the layout of the
 * settings and the counters, and src/record/events.rs that of a sample.
 */
#include <stdbool.h>
#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>
#include <bpf/bpf_core_read.h>

char LICENSE[] SEC("license") = "GPL";

#define MAX_FRAMES		127
#define KERNEL_BYTES		(MAX_FRAMES * sizeof(__u64))
#define FRAME_BYTES		sizeof(struct bpf_stack_build_id)
#define USER_BYTES		(MAX_FRAMES * FRAME_BYTES)
#define SPARE_BYTES		(12 * FRAME_BYTES)
#define SLOTS			4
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
} settings;

struct {
	__u64 lost_samples;
	__u64 unfollowed;
} counters;

struct sample {
	__u32 pid;
	__u16 source;
	__u8 kernel_frames;
	__u8 user_frames;
	char thread[16];
	/* Kernel addresses, then at once the user frames. */
	__u8 frames[KERNEL_BYTES + USER_BYTES];
};

struct slot {
	__u64 busy;
	/* Room for the user frames of recent samples. */
	__u64 user_room;
	struct sample sample;
};

/* A uprobe's program can be preempted, so one buffer for each CPU is too few. */
struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, SLOTS);
	__type(key, __u32);
	__type(value, struct slot);
} slots SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 16384);
	__type(key, __u32);
	__type(value, __u8);
} followed SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_PERF_EVENT_ARRAY);
	__uint(key_size, 4);
	__uint(value_size, 4);
} samples SEC(".maps");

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

static __always_inline struct slot *claim_slot(void)
{
	for (__u32 i = 0; i < SLOTS; i++) {
		__u32 key = i;
		struct slot *slot = bpf_map_lookup_elem(&slots, &key);

		if (slot && !__sync_lock_test_and_set(&slot->busy, 1))
			return slot;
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
 * shorter than the longest. So offer what recent ones needed, and all only if
 * that fills up.
 */
static __always_inline __u64 get_user_stack(void *ctx, struct slot *slot, void *frames)
{
	const __u64 flags = BPF_F_USER_STACK | BPF_F_USER_BUILD_ID;
	__u64 room = slot->user_room, size = room;

	if (room > 0 && room < USER_BYTES)
		size = bpf_get_stack(ctx, frames, room, flags);
	if (size == room)
		size = bpf_get_stack(ctx, frames, USER_BYTES, flags);
	if (size > USER_BYTES)
		return 0;
	slot->user_room = size + SPARE_BYTES >= room ? size + SPARE_BYTES : room - FRAME_BYTES;
	return size;
}

static __always_inline long send(void *ctx, struct slot *slot)
{
	struct sample *sample = &slot->sample;
	__u64 kernel, user = 0;

	bpf_get_current_comm(sample->thread, sizeof(sample->thread));

	kernel = bpf_get_stack(ctx, sample->frames, KERNEL_BYTES, 0);
	if (kernel > KERNEL_BYTES)
		kernel = 0;
	if (!kernel || has_user_stack())
		user = get_user_stack(ctx, slot, sample->frames + kernel);

	sample->kernel_frames = kernel / sizeof(__u64);
	sample->user_frames = user / FRAME_BYTES;
	return bpf_perf_event_output(ctx, &samples, BPF_F_CURRENT_CPU, sample,
				     offsetof(struct sample, frames) + kernel + user);
}

static __always_inline int record(void *ctx, bool is_probe)
{
	__u32 pid = current_pid();
	struct slot *slot;
	long error = -1;

	/* A probe on bidprof's own work would feed itself. */
	if (!pid || (is_probe && pid == settings.own_pid))
		return 0;
	if (!settings.follow_all && !is_followed(pid))
		return 0;

	slot = claim_slot();
	if (slot) {
		slot->sample.pid = pid;
		slot->sample.source = is_probe ? bpf_get_attach_cookie(ctx) : 0;
		error = send(ctx, slot);
		slot->busy = 0;
	}
	if (error)
		__sync_fetch_and_add(&counters.lost_samples, 1);
	return 0;
}

SEC("perf_event")
int on_tick(void *ctx)
{
	return record(ctx, false);
}

SEC("kprobe")
int on_probe(void *ctx)
{
	return record(ctx, true);
}

SEC("tracepoint")
int on_tracepoint(void *ctx)
{
	return record(ctx, true);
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
