/* SPDX-License-Identifier: GPL-2.0 */
/* Reads /proc/PID/task/TID/user_stack. */
#ifndef BUILD_ID_UNWIND_TASK_STACK_H
#define BUILD_ID_UNWIND_TASK_STACK_H

#include "sampler.h"

struct task_stack {
	struct addresses addresses;
	/* Only the ID, the offset, FRAME_HAS_BUILD_ID and FOUND_BY_GUESS are set. */
	struct user_frame frames[UNWIND_FRAMES];
	char end[16];
};

/* Returns 0 or a negative errno. Fails on text that is not in the documented form. */
int task_stack_read(int fd, struct task_stack *stack);
int task_stack_of(pid_t tid, struct task_stack *stack);

static inline bool ends_as(const struct task_stack *stack, const char *end)
{
	return !strcmp(stack->end, end);
}

#endif
