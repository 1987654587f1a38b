// SPDX-License-Identifier: GPL-2.0
#include "frames.h"

bool frame_is_valid(const struct stack *stack, unsigned int i)
{
	return i < stack->length && stack->frames[i].status == BPF_STACK_BUILD_ID_VALID;
}

bool frame_has_id(const struct stack *stack, unsigned int i, struct id id)
{
	CHECK(id.size > 0 && id.size <= ID_MAX);
	return frame_is_valid(stack, i) && !memcmp(stack->frames[i].build_id, id.bytes, ID_MAX);
}

void fail_frame(const struct stack *stack, unsigned int i, const char *expected)
{
	const struct bpf_stack_build_id *frame = &stack->frames[i];

	if (i >= stack->length)
		fail("no frame %u: the helper returned %ld", i, stack->ret);
	fail("frame %u at %#llx is %s %s %#llx, but should be %s", i, stack->ips[i],
	     frame_is_valid(stack, i) ? "valid" : "raw", hex(frame->build_id, ID_MAX),
	     frame->offset, expected);
}

void expect_valid(const struct stack *stack, unsigned int i, struct id id, __u64 offset)
{
	if (!frame_has_id(stack, i, id) || stack->frames[i].offset != offset)
		fail_frame(stack, i, text("valid %s %#llx", hex(id.bytes, id.size), offset));
}

void expect_raw(const struct stack *stack, unsigned int i)
{
	const struct bpf_stack_build_id raw = {
		.status = BPF_STACK_BUILD_ID_IP,
		.ip = stack->ips[i],
	};

	if (i >= stack->length || memcmp(&stack->frames[i], &raw, sizeof(raw)))
		fail_frame(stack, i, "its raw address with an ID of zeroes");
}

void expect_all_raw(const struct stack *stack)
{
	expect_raw(stack, 0);
	for (unsigned int i = 1; i < stack->length; i++)
		expect_raw(stack, i);
}
