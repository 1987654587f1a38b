/* SPDX-License-Identifier: GPL-2.0 */
/* Takes this thread's own stack, under frames that glibc's backtrace() has listed before. */
#ifndef BUILD_ID_UNWIND_VISIT_H
#define BUILD_ID_UNWIND_VISIT_H

#include "sampler.h"

typedef void action_t(void);
/* Calls @action under a few frames. */
typedef void hop_t(action_t *action);

/* The callers of the action that is running. */
extern struct addresses callers;

/* Fills @stack by backtrace(), from the caller of the function that calls this. */
void list_callers(struct addresses *stack);

/* Opens a library for good, and returns one of its symbols. */
void *load_symbol(const char *path, const char *name);

/* The path of a file that unwind.mk builds. */
char *unwind_fixture(const char *name);

/* Brings the tables of everything that is loaded into memory. */
void read_all_tables(void);

/* Hops twice by the same path: to list the callers, and after @prepare (or NULL) to @action. */
void visit(hop_t *hop, action_t *prepare, action_t *action);

/* Has the watched context take one stack. It is an action, and an action can also call it. */
void capture(void);

/* The stack of that capture(), given the frames that only the kernel can know. */
struct addresses expected_for(const struct addresses *stack);

/* These fail unless @stack is all of that, or some of its start. */
void expect_all(const struct addresses *stack);
void expect_start(const struct addresses *stack);

/* The kfunc gave all of it, and said so. */
void expect_whole(void);

#endif
