/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Runs each case in a process of its own, in an empty directory on tmpfs. A case
 * passes by returning with no slot left busy.
 */
#ifndef BUILD_ID_RUNNER_H
#define BUILD_ID_RUNNER_H

#include "util.h"

enum test_modes {
	KNOBS_ON = 1,
	KNOBS_OFF = 2,
	BOTH_WAYS = KNOBS_ON | KNOBS_OFF,
	/* Skipped without CONFIG_INODE_BUILD_ID. The C lookup runs it, to be compared. */
	WITH_CACHE = KNOBS_ON | 4,
};

/* Whether the running case has vma_lock and build_id_cache at 1, or both at 0. */
extern bool knobs_on;

/* A copy of an lvalue that lasts, as a case's argument. */
#define KEEP(value) copy_of(&(value), sizeof(value))
void *copy_of(const void *value, size_t size);

__printf(4, 5) void test_add(void (*function)(const void *argument), const void *argument,
			     enum test_modes modes, const char *name, ...);

/* Runs the cases whose names contain one of the arguments; with none, every case. */
__noreturn void test_run_all(int argc, char **argv);

__noreturn void skip(const char *reason);

#endif
