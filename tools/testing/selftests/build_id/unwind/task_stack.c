// SPDX-License-Identifier: GPL-2.0
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>

#include "task_stack.h"

static void parse_frame(const char *line, struct user_frame *frame)
{
	char id[2 * BPF_BUILD_ID_SIZE + 1];
	int length = 0;

	CHECK(sscanf(line, "0x%llx - -%n", &frame->ip, &length) == 1);
	if (!length) {
		CHECK(sscanf(line, "0x%llx %40[0-9a-f] 0x%llx%n", &frame->ip, id, &frame->offset,
			     &length) == 3);
		CHECK_EQUAL(strlen(id), sizeof(id) - 1);
		for (int i = 0; i < BPF_BUILD_ID_SIZE; i++)
			CHECK(sscanf(id + 2 * i, "%2hhx", &frame->build_id[i]) == 1);
		frame->flags = FRAME_HAS_BUILD_ID;
	}
	CHECK(!line[length]);
}

int task_stack_read(int fd, struct task_stack *stack)
{
	char content[UNWIND_FRAMES * 96], *rest = content;
	ssize_t size = pread(fd, content, sizeof(content) - 1, 0);

	if (size < 0)
		return -errno;
	content[size] = 0;
	*stack = (struct task_stack){};
	for (;;) {
		struct user_frame *frame = &stack->frames[depth_of(&stack->addresses)];
		char *line = strsep(&rest, "\n");

		CHECK(rest);
		if (sscanf(line, "end: %15s", stack->end) == 1)
			break;
		CHECK(depth_of(&stack->addresses) < UNWIND_FRAMES);
		if (!strcmp(line, "[gap]")) {
			frame->method = FOUND_BY_GUESS;
			continue;
		}
		parse_frame(line, frame);
		push_address(&stack->addresses, frame->ip);
	}
	CHECK(!*rest);
	return 0;
}

int task_stack_of(pid_t tid, struct task_stack *stack)
{
	char path[64];
	int fd, error;

	snprintf(path, sizeof(path), "/proc/%d/task/%d/user_stack", tid, tid);
	fd = open(path, O_RDONLY);
	if (fd < 0)
		return -errno;
	error = task_stack_read(fd, stack);
	close(fd);
	return error;
}
