/* SPDX-License-Identifier: GPL-2.0 */
/* Judging the frames of a stack. */
#ifndef BUILD_ID_FRAMES_H
#define BUILD_ID_FRAMES_H

#include "../progs/capture.h"
#include "image.h"
#include "util.h"

struct stack {
	long ret;			/* from the helper */
	unsigned int length;
	struct bpf_stack_build_id frames[CAPTURE_MAX_FRAMES];
	__u64 ips[CAPTURE_MAX_FRAMES];
	long find_vma_ret;
	const struct stack *second;	/* NULL unless there was a second lookup */
};

bool frame_is_valid(const struct stack *stack, unsigned int i);
bool frame_has_id(const struct stack *stack, unsigned int i, struct id id);
__noreturn void fail_frame(const struct stack *stack, unsigned int i, const char *expected);
void expect_valid(const struct stack *stack, unsigned int i, struct id id, __u64 offset);
/* The frame's own address, and an ID of zeroes. */
void expect_raw(const struct stack *stack, unsigned int i);
void expect_all_raw(const struct stack *stack);

#endif
