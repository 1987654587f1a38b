/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Single-steps a child, and compares the kernel's stack at each instruction with the calls that
 * the child has made and not returned from. That list needs no tables and no frame pointers.
 */
#ifndef BUILD_ID_UNWIND_STEPPER_H
#define BUILD_ID_UNWIND_STEPPER_H

#include "visit.h"

/* Fails unless every stack from the entry of @hop to its return is whole. Returns how many. */
unsigned int step_through(hop_t *hop, action_t *action);

#endif
