// SPDX-License-Identifier: GPL-2.0
#include "chain.h"
#include "util.h"

/* Not a user address, so the walk ends there without taking a fault. */
#define END_OF_CHAIN UINTPTR_MAX

void chain_push(struct chain *chain, const void *address)
{
	struct chain_frame *frame = &chain->frames[chain->length];

	CHECK(chain->length < CHAIN_MAX);
	*frame = (struct chain_frame){ END_OF_CHAIN, (uintptr_t)address };
	if (chain->length++)
		frame[-1].next = (uintptr_t)frame;
}
