/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Takes the frames of interpreted languages. Each language has a folder with a walk that
 * writes struct interpreted_record. src/interpreter merges those with the native frames.
 */
#pragma once

#include "python/walk.h"

/* Returns the size of the records. `remote` is `task`, or NULL if that is the current task. */
static __always_inline __u64 get_interpreted_stack(struct task_struct *task,
						   struct task_struct *remote,
						   struct interpreter_walk *walk,
						   struct interpreted_stack *stack)
{
	struct python_context context = { &walk->python, stack, remote };

	return walk_python(task, &context) * sizeof(struct interpreted_record);
}

/* The function is global so that it is verified only once. */
__noinline __u64 get_own_interpreted_stack(struct interpreter_walk *walk,
					   struct interpreted_stack *stack)
{
	if (!settings.interpreters || !walk || !stack)
		return 0;
	return get_interpreted_stack(bpf_get_current_task_btf(), NULL, walk, stack);
}
