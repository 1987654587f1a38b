/* SPDX-License-Identifier: GPL-2.0 */
/* Asking the kernel for one stack with build IDs. */
#ifndef BUILD_ID_CAPTURE_H
#define BUILD_ID_CAPTURE_H

#include <stdbool.h>
#include <sys/types.h>

#include "../progs/capture.h"
#include "chain.h"
#include "frames.h"

/* All zero is bpf_get_stack() at the start of a system call. */
struct how {
	enum context context;
	const char *tracepoint;		/* for IN_RAW_TRACEPOINT */
	enum helper helper;
	bool twice;			/* a second lookup, straight after the first */
	const char *nested_in;		/* a second lookup, when the first passes this tracepoint */
	bool find_vma;			/* then bpf_find_vma() */
	bool kernel_stack;
	bool keep;			/* leave the stack in the stack map */
	__u64 flags;			/* for the helper */
	unsigned int misalign;		/* of the buffer */
};

#define HOW(...) ((struct how){ __VA_ARGS__ })

extern const char *const context_names[NR_CONTEXTS];
extern const char *const helper_names[NR_HELPERS];

bool may_sleep(enum context context);
bool interrupts_are_off(enum context context);

/* PREEMPT_RT cannot try mmap_lock with interrupts off, and with the knobs off it must. */
bool lock_is_forbidden(enum context context);

/* Loads the programs. Children may use them, one at a time. */
void capture_init(void);

/*
 * Each of these calls stats_mark() first, fills the buffer with ones beforehand, and
 * returns a result that holds until the next capture.
 */

/* Exactly the addresses in @chain, in this thread. */
const struct stack *capture_chain(const struct chain *chain, struct how how);
const struct stack *capture_address(const void *address, struct how how);

/*
 * A lookup that cannot sleep, and then one that can. With a @reason, that counter
 * must grow, which needs the file's header in memory or in the cache.
 */
void expect_id_at(const void *address, struct id id, __u64 offset);
void expect_raw_at(const void *address, const char *reason);

/* The stack of another process, which must be busy on CPU 1. */
const struct stack *capture_process(pid_t pid, struct how how);

/* For a test that provokes the event itself. With @chain, only that stack is taken. */
void capture_arm(pid_t tid, const struct chain *chain, struct how how);
void capture_provoke(const struct chain *chain);
bool capture_is_running(void);
bool capture_is_done(void);
const struct stack *capture_collect(void);
/* In place of capture_collect(). Returns whether the event came. */
bool capture_cancel(void);

int capture_stack_map(void);
void read_stack_map(long stack_id, struct stack *stack);

/* Stops thread @tid, for at most 15 s, when it next passes a "tracepoint" or a "function()". */
void hold_at(const char *place, pid_t tid);
bool is_held(void);
/* Fails if the thread had to be let go already. */
void hold_release(void);

#endif
