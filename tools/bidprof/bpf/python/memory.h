/* SPDX-License-Identifier: GPL-2.0 */
/* Reads the memory of a Python process. It can hold anything. No read waits or faults. */
#pragma once

#include "../tasks.h"

/* The end of one step of a walk says what the next one does. */
enum python_state {
	NEXT_INTERPRETER,
	CHECK_CACHED_THREAD,
	CHECK_LISTED_THREAD,
	NEXT_FRAME,
	HASH_CODE,
	ADD_CALL,
	SEND_CODE,
	FINISHED,
};

struct python_context {
	struct python_walk *walk;
	struct interpreted_stack *stack;
	struct task_struct *task;
	/* The output of a task iterator, or NULL if the task is the current one. */
	struct seq_file *seq;
};

static int (*const bpf_peek_task_memory)(struct seq_file *seq, struct task_struct *task, void *buf,
					 __u32 size, __u64 address) = (void *)KFUNC_PEEK_TASK_MEMORY;

static __always_inline bool read_memory(struct python_context *context, void *copy, __u32 size,
					__u64 address)
{
	if (context->seq)
		return !bpf_peek_task_memory(context->seq, context->task, copy, size, address);
	return !bpf_probe_read_user(copy, size, (void *)address);
}

/* Returns 0 if it cannot be read. */
static __always_inline __u64 read_word(struct python_context *context, __u64 address)
{
	__u64 *word = context->walk->copy.words;

	read_memory(context, word, sizeof(*word), address);
	return *word;
}

static __always_inline __u64 copied_word(struct python_walk *walk, __u8 offset)
{
	return walk->copy.words[offset / 8];
}

static __always_inline __u64 hash_word(__u64 hash, __u64 word)
{
	hash = (hash ^ word) * 0x9e3779b97f4a7c15;
	return hash ^ (hash >> 32);
}
