/* SPDX-License-Identifier: GPL-2.0 */
#ifndef BUILD_ID_UNWIND_JIT_H
#define BUILD_ID_UNWIND_JIT_H

#include "visit.h"

/* Two functions with frame pointers and a leaf without one, in anonymous memory. */
hop_t *jit_hop(void);

#endif
