/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Takes the frames of interpreted languages. Each language has a folder with a walk that
 * writes struct interpreted_record. src/interpreter merges those with the native frames.
 */
#pragma once

#include "python/walk.h"

/* Returns the size of the records. `seq` is a task iterator's, or NULL for the current task. */
static __always_inline __u64 get_interpreted_stack(struct task_struct *task,
						   struct seq_file *seq,
						   struct interpreter_walk *walk,
						   struct interpreted_stack *stack)
{
	struct python_context context = { &walk->python, stack, task, seq };

	return walk_python(&context) * sizeof(struct interpreted_record);
}

/* The function is global so that it is verified only once. */
__noinline __u64 get_own_interpreted_stack(struct interpreter_walk *walk,
					   struct interpreted_stack *stack)
{
	if (!settings.interpreters || !walk || !stack)
		return 0;
	return get_interpreted_stack(bpf_get_current_task_btf(), NULL, walk, stack);
}
