/* SPDX-License-Identifier: GPL-2.0 */
/* What remember.bpf.c and its tests share. */
#ifndef BUILD_ID_PROGS_REMEMBER_H
#define BUILD_ID_PROGS_REMEMBER_H

#include <linux/bpf.h>

#define EXECS_MAX 16

/* A task looks up the first half of a chain, and an interrupt the second. */
enum half { IN_TASK, IN_INTERRUPT, NR_HALVES };
#define HALF_FRAMES 48

#endif
