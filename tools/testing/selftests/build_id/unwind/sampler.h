/* SPDX-License-Identifier: GPL-2.0 */
/* Asks the kernel for unwound stacks. */
#ifndef BUILD_ID_UNWIND_SAMPLER_H
#define BUILD_ID_UNWIND_SAMPLER_H

#include "lib/util.h"
#include "progs/unwind.h"

#define UNWIND_KNOB "/proc/sys/kernel/unwind_user_eh_frame"
#define CONTEXT(context) (1U << (context))

extern const char *const unwind_context_names[NR_UNWIND_CONTEXTS];

/* Shared with the BPF programs, and with children. */
extern struct unwind_request *request;
extern struct unwind_result *result;
extern struct unwind_totals *totals;

bool has_unwinder(void);
void set_unwinding(bool on);
/* Puts the sysctl back as it is now, when this process calls exit(). */
void restore_unwinding_at_exit(void);

/* Loads the programs for a set of contexts. */
void sampler_load(unsigned int contexts);

/* Attaches until this process ends, and resets the request to BY_KFUNC with the whole buffer. */
void sampler_watch(enum unwind_context context, pid_t tid);

/* Attaches the program of AT_KPROBE to one more place. Returns false if none can be there. */
bool sampler_watch_function(const char *function, size_t offset);

/* Attaches the program of a raw tracepoint to one more. */
void sampler_watch_tracepoint(enum unwind_context context, const char *tracepoint);

/* Attaches the program of AT_UPROBE to a function's entry or return, in this process. */
void sampler_probe(const char *path, const char *function, bool on_return);

/* Waits for the next stack of another task. */
void sample_once(void);

void read_mapped_stack(__u32 id, struct bpf_stack_build_id frames[UNWIND_FRAMES]);

static inline unsigned int depth_of(const struct addresses *stack)
{
	return stack->bytes > 0 ? stack->bytes / sizeof(stack->at[0]) : 0;
}

static inline void push_address(struct addresses *stack, __u64 address)
{
	CHECK(depth_of(stack) < UNWIND_FRAMES);
	stack->at[depth_of(stack)] = address;
	stack->bytes += sizeof(address);
}

/* Whether @part is the start of @whole, or all of it. */
bool is_prefix(const struct addresses *part, const struct addresses *whole);

/* Names each address by the mappings of process @pid. */
void print_stack(const char *title, const struct addresses *stack, pid_t pid);

#endif
