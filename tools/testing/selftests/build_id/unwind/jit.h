/* SPDX-License-Identifier: GPL-2.0 */
/* Hops as a JIT compiler makes them, with no unwind tables. */
#ifndef BUILD_ID_UNWIND_JIT_H
#define BUILD_ID_UNWIND_JIT_H

#include "visit.h"

enum jit_code {
	/* Several functions with frame pointers, and a leaf without. */
	JIT_FRAMED,
	/* One function without a frame pointer, like CPython's trampoline. */
	JIT_STUB,
	JIT_LARGER_STUB,
	/* One with a frame pointer, which calls one that has none and cannot be followed. */
	JIT_OBSCURE,
};

/* Writes the code at @at, which must be executable. */
hop_t *jit_write(char *at, enum jit_code code);

/* JIT_FRAMED, in anonymous memory. */
hop_t *jit_hop(void);

#endif
