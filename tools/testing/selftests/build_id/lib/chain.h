/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Forged user stacks. The kernel follows the frame pointer, so while that points
 * at a chain, a stack is one address in chain_*() followed by the chain's.
 */
#ifndef BUILD_ID_CHAIN_H
#define BUILD_ID_CHAIN_H

#include <stdint.h>

#define CHAIN_MAX 320

struct chain {
	struct chain_frame {
		uintptr_t next;
		uintptr_t address;
	} frames[CHAIN_MAX];
	unsigned int length;
};

void chain_push(struct chain *chain, const void *address);

/* @call is the system call's number and six arguments. Returns a negative errno on failure. */
long chain_call(const struct chain *chain, const long call[7]);
#define chain_syscall(chain, ...) chain_call(chain, (const long[7]) { __VA_ARGS__ })

/* Spins until *@flag is not zero. */
void chain_spin(const struct chain *chain, const uint32_t *flag);

/* Executes chain_probe_point, which is a place for a uprobe. */
void chain_probe(const struct chain *chain);
extern const char chain_probe_point[];

#endif
