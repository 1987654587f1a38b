/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Lets one compiled verifier check a protocol whole, or with one step removed.
 * A model numbers its steps as STEP_*, and $REMOVED picks one; 0 keeps them all.
 */

byte removed;

#define kept(step) (removed != step)
#define choose_removal() \
	c_code { now.removed = getenv("REMOVED") ? atoi(getenv("REMOVED")) : 0; }

/* `fault` is a variable only so that the verifier's message names it. */
#define forbid(fault, condition) d_step { fault = (condition); assert(!fault) }
