/* SPDX-License-Identifier: GPL-2.0 */
/* The start of a test program for the unwinder. */
#ifndef BUILD_ID_UNWIND_CASES_H
#define BUILD_ID_UNWIND_CASES_H

#include "lib/mounts.h"
#include "lib/runner.h"
#include "visit.h"

/* Skips the whole program on a kernel without the unwinder. Leaves the sysctl at 0. */
static inline void unwind_cases_init(unsigned int contexts)
{
	struct addresses unused;

	if (!has_unwinder())
		ksft_exit_skip("CONFIG_UNWIND_USER_EH_FRAME is off\n");
	scratch_init();
	restore_unwinding_at_exit();
	set_unwinding(false);
	if (contexts)
		sampler_load(contexts);
	/* The first backtrace() loads libgcc. */
	list_callers(&unused);
	read_all_tables();
}

#endif
