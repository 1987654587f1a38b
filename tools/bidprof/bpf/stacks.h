/* SPDX-License-Identifier: GPL-2.0 */
/* Takes the current task's stacks. This code may be called in any context, even an NMI. */
#pragma once

#include <linux/errno.h>

#include "interpreters.h"
#include "rings.h"

#define ADDRESS_BYTES		sizeof(__u64)
#define FRAME_BYTES		sizeof(struct bpf_stack_build_id)
#define SPARE_BYTES		256

static int (*const bpf_unwind_user_stack)(void *buf, __u32 size, __u64 flags,
					  __u32 *end) = (void *)KFUNC_UNWIND_USER_STACK;

/* False late in execve, when the registers are the old program's and the mappings are new. */
static __always_inline bool has_user_stack(struct task_struct *task)
{
	struct mm_struct *mm = task->mm;

	return mm && mm->start_code;
}

/*
 * bpf_get_stack() zeroes the unused part of its buffer, and most stacks are far
 * shorter than the limit. So first try a buffer of size_hint bytes, and the full
 * size only if that fills up. The hint never shrinks, because retries must be
 * rare: on a stock kernel, a second call in one interrupt gives no build IDs.
 */
static __always_inline __u64 get_stack(void *ctx, void *frames, __u32 *size_hint, __u64 flags)
{
	const __u64 frame_size = flags & BPF_F_USER_BUILD_ID ? FRAME_BYTES : ADDRESS_BYTES;
	const __u64 most = MAX_WALKED_FRAMES * frame_size;
	__u64 hint = *size_hint, size = hint;

	if (hint > 0 && hint < most)
		size = bpf_get_stack(ctx, frames, hint, flags);
	if (size == hint)
		size = bpf_get_stack(ctx, frames, most, flags);
	barrier_var(size);
	if (size > most)
		return 0;
	if (size + SPARE_BYTES > hint)
		*size_hint = size + SPARE_BYTES;
	return size;
}

static __always_inline __u64 unwound_room(void)
{
	return (__u64)settings.max_unwound_frames * sizeof(struct user_frame);
}

/* Returns the size of the frames, which may be 0, or a negative error. */
static __always_inline int unwind_user_stack(struct sample *sample, void *frames)
{
	__u32 most = settings.max_unwound_frames, end = 0;
	int size;

	sample->layout = LAYOUT_UNWOUND;
	size = bpf_unwind_user_stack(frames, unwound_room(), UNWIND_F_FRAMES, &end);
	/* The first kernels with the unwinder lack UNWIND_F_FRAMES. */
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
	if (settings.unwinds) {
		int size = unwind_user_stack(sample, frames);

		if (size >= 0)
			return size;
		if (size == -EFAULT)
			return 0;
	}
	sample->layout = LAYOUT_BUILD_ID;
	return get_stack(ctx, frames, &ring->user_size_hint,
			 BPF_F_USER_STACK | BPF_F_USER_BUILD_ID);
}

/* Returns false if the sample is lost. task must be the current task. */
static __always_inline bool send_stack(void *ctx, struct task_struct *task, __u32 pid,
				       enum sample_kind kind, __u16 source, __u32 count,
				       bool in_user_mode)
{
	/* Twice the room, so that some is left for SAMPLE_RESUMED, whose loss prolongs a wait. */
	struct ring *ring = claim_ring(2 * settings.max_sample_bytes, count);
	__u64 kernel = 0, user = 0, interpreted = 0;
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
		kernel = get_stack(ctx, sample->frames, &ring->kernel_size_hint, 0);
	if (!kernel || has_user_stack(task))
		user = get_user_stack(ctx, ring, sample, sample->frames + kernel);
	barrier_var(user);
	if (settings.interpreters && user && user <= unwound_room() && sample->layout == LAYOUT_UNWOUND)
		interpreted = get_own_interpreted_stack(&ring->walk,
							(void *)sample->frames + kernel + user);

	sample->kernel_bytes = kernel;
	sample->interpreted_bytes = interpreted;
	send_and_release(ring, sample, kernel + user + interpreted);
	return true;
}
