/* SPDX-License-Identifier: GPL-2.0 */
/* Address spaces to measure in, and the stacks that are taken there in turn. */
#ifndef BENCH_SCENE_H
#define BENCH_SCENE_H

#include "workload.h"

#define SCENE_STACKS_MAX 100

struct scene {
	struct stack stacks[SCENE_STACKS_MAX];
	unsigned int count;
};

struct shape {
	const char *name;
	/* The program counts as a file. It has the innermost frame, and no other. */
	unsigned int frames, files, run;
	/* In place of those: a real program's stacks, in that directory of recorded/. */
	const char *recording;
};

/* Ends with one that has no name. */
extern const struct shape shapes[];

/* Fills this process, once. A forged shape gets more mappings, to make @mappings in all. */
const struct scene *scene_create(const struct shape *shape, enum storage storage,
				 unsigned int mappings);

#endif
