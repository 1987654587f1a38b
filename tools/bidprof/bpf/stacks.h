/* SPDX-License-Identifier: GPL-2.0 */
/* Takes the current task's stacks. Runs in any context, NMI included. */
#pragma once

#include <linux/errno.h>

#include "rings.h"

#define ADDRESS_BYTES		sizeof(__u64)
#define FRAME_BYTES		sizeof(struct bpf_stack_build_id)
#define SPARE_BYTES		256
#define MAX_FRUITLESS		32

int bpf_unwind_user_stack(void *buf, __u32 buf__sz, __u64 flags, __u32 *end) __ksym __weak;

static __always_inline __u64 frame_size(__u64 flags)
{
	return flags & BPF_F_USER_BUILD_ID ? FRAME_BYTES : ADDRESS_BYTES;
}

/* Late in execve, the old program's registers meet the new one's mappings. */
static __always_inline bool has_user_stack(struct task_struct *task)
{
	struct mm_struct *mm = task->mm;

	return mm && mm->start_code;
}

/*
 * The helper zeroes what it leaves unused of its buffer, and most stacks are far
 * shorter than the limit. So offer what earlier ones needed, and all only if
 * that fills up. The offer never shrinks: on a stock kernel, a second lookup in
 * one interrupt gives raw frames, so it must be rare.
 */
static __always_inline __u64 walk(void *ctx, void *frames, __u32 *room, __u64 flags)
{
	const __u64 most = MAX_WALKED_FRAMES * frame_size(flags);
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
	for (__u32 i = 0; i < 8 && i * FRAME_BYTES < size; i++) {
		if (frames[i].status == BPF_STACK_BUILD_ID_VALID)
			return true;
	}
	return false;
}

/*
 * Some processes never get an ID, as Go programs on a stock kernel, and a lookup
 * that fails costs the most. After MAX_FRUITLESS samples in a row whose inner
 * frames have none, only one in that many tries. The others are plain addresses.
 */
static __always_inline __u64 walk_user_stack(void *ctx, struct ring *ring, struct sample *sample,
					     void *frames)
{
	__u32 fruitless = ring->pid == sample->pid ? ring->fruitless : 0;
	__u64 size;

	ring->pid = sample->pid;
	ring->fruitless = fruitless + 1;
	if (fruitless >= MAX_FRUITLESS && fruitless % MAX_FRUITLESS) {
		sample->layout = LAYOUT_ADDRESS;
		return walk(ctx, frames, &ring->address_room, BPF_F_USER_STACK);
	}

	sample->layout = LAYOUT_BUILD_ID;
	size = walk(ctx, frames, &ring->frame_room, BPF_F_USER_STACK | BPF_F_USER_BUILD_ID);
	if (has_id(frames, size))
		ring->fruitless = 0;
	return size;
}

/* Returns the size, which may be 0, or an error. */
static __always_inline int unwind_user_stack(struct sample *sample, void *frames)
{
	__u32 most = settings.max_unwound_frames, end = 0;
	int size;

	sample->layout = LAYOUT_UNWOUND;
	size = bpf_unwind_user_stack(frames, most * sizeof(struct user_frame), UNWIND_F_FRAMES, &end);
	/* The first kernels with the unwinder lack that flag. */
	if (size == -EINVAL) {
		sample->layout = LAYOUT_BUILD_ID;
		size = bpf_unwind_user_stack(frames, most * FRAME_BYTES, BPF_F_USER_BUILD_ID, &end);
	}
	if (size >= 0)
		sample->end = end;
	return size;
}

static __always_inline __u64 get_user_stack(void *ctx, struct ring *ring, struct sample *sample,
					    void *frames)
{
	if (bpf_ksym_exists(bpf_unwind_user_stack) && !settings.frame_pointers_only) {
		int size = unwind_user_stack(sample, frames);

		if (size >= 0)
			return size;
		if (size == -EFAULT)
			return 0;
	}
	return walk_user_stack(ctx, ring, sample, frames);
}

/* Returns false if the sample is lost. task is the current one. */
static __always_inline bool send_stack(void *ctx, struct task_struct *task, __u32 pid,
				       enum sample_kind kind, __u16 source, __u32 count,
				       bool in_user_mode)
{
	/* Half of this is left for the ends of waits, whose loss would prolong them. */
	struct ring *ring = claim_ring(2 * settings.max_sample_bytes, count);
	__u64 kernel = 0, user = 0;
	struct sample *sample;

	if (!ring)
		return false;
	sample = next_sample(ring);
	sample->kind = kind;
	sample->pid = pid;
	sample->tid = tid_of(task);
	sample->cgroup = settings.has_cgroups ? bpf_get_current_cgroup_id() : 0;
	sample->source = source;
	sample->count = count;
	sample->end = END_UNKNOWN;
	bpf_get_current_comm(sample->thread, sizeof(sample->thread));
	if (!in_user_mode)
		kernel = walk(ctx, sample->frames, &ring->kernel_room, 0);
	if (!kernel || has_user_stack(task))
		user = get_user_stack(ctx, ring, sample, sample->frames + kernel);

	sample->kernel_bytes = kernel;
	send_and_release(ring, sample, kernel + user);
	return true;
}
