/* SPDX-License-Identifier: GPL-2.0 */
/* A thread on CPU 1 that makes one system call, or passes the uprobe, and is held in it. */
#ifndef BUILD_ID_OTHER_H
#define BUILD_ID_OTHER_H

#include "chain.h"
#include "util.h"

extern struct other {
	pthread_t thread;
	pid_t tid;
	bool go;
	struct chain chain;
	long call[7];
} other;

/* The caller moves to CPU 0. */
void start_other(void);
/* Lets it go as far as @place, as hold_at() names it. */
void hold_other_at(const char *place);
/* Waits for its end. */
void release_other(void);

#endif
