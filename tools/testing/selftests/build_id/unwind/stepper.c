// SPDX-License-Identifier: GPL-2.0
#include <elf.h>
#include <signal.h>
#include <sys/ptrace.h>
#include <sys/uio.h>
#include <sys/user.h>
#include <sys/wait.h>

#include "lib/kernel.h"
#include "stepper.h"

#define DIFFERENCES_SHOWN 6

struct state {
	__u64 pc, sp, link;
};

static pid_t child;

/* The state that each pending call or signal returns to, outermost first. */
static struct state pending[UNWIND_FRAMES];
static unsigned int pending_count;

static __u64 peek(__u64 address)
{
	return ptrace(PTRACE_PEEKDATA, child, address, NULL);
}

static struct state read_state(void)
{
	struct user_regs_struct registers;
	struct iovec buffer = { &registers, sizeof(registers) };

	TRY(ptrace(PTRACE_GETREGSET, child, NT_PRSTATUS, &buffer));
#ifdef __aarch64__
	return (struct state){ registers.pc, registers.sp, registers.regs[30] };
#else
	return (struct state){ registers.rip, registers.rsp };
#endif
}

#ifdef __aarch64__
static struct state return_from_entry(struct state now)
{
	return (struct state){ now.link, now.sp };
}

static bool has_called(struct state before, struct state now)
{
	__u32 code;

	if (now.link != before.pc + 4 || now.pc == before.pc)
		return false;
	code = peek(before.pc);
	return (code & 0xfc000000) == 0x94000000 || (code & 0xfffffc1f) == 0xd63f0000;
}
#else
static struct state return_from_entry(struct state now)
{
	return (struct state){ peek(now.sp), now.sp + 8 };
}

static bool has_called(struct state before, struct state now)
{
	return now.sp == before.sp - 8 && now.pc != peek(now.sp) &&
	       peek(now.sp) - before.pc - 2 < 14;
}
#endif

static void push(struct state state)
{
	CHECK(pending_count < ARRAY_SIZE(pending));
	pending[pending_count++] = state;
}

/* Returns the signal that the child is about to get, or 0. */
static int step(int signal)
{
	int status;

	TRY(ptrace(PTRACE_SINGLESTEP, child, NULL, signal));
	TRY(waitpid(child, &status, 0));
	CHECK(WIFSTOPPED(status));
	return WSTOPSIG(status) == SIGTRAP ? 0 : WSTOPSIG(status);
}

static bool is_right(struct state now, const struct addresses *outer, unsigned int differences)
{
	struct addresses want = {};

	push_address(&want, now.pc);
	for (unsigned int i = pending_count; i--;)
		push_address(&want, pending[i].pc);
	for (unsigned int i = 0; i < depth_of(outer); i++)
		push_address(&want, outer->at[i]);
	if (result->kfunc.bytes == want.bytes && is_prefix(&want, &result->kfunc) &&
	    result->end == END_WHOLE)
		return true;
	if (differences < DIFFERENCES_SHOWN) {
		print_stack("the kernel", &result->kfunc, child);
		print_stack("the calls ", &want, child);
	}
	return false;
}

[[gnu::noinline]] static void run_child(hop_t *hop, action_t *action, struct addresses *outer)
{
	list_callers(outer);
	/* Mapped, so that they stay in memory. */
	read_all_tables();
	TRY(ptrace(PTRACE_TRACEME, 0, NULL, NULL));
	kill(getpid(), SIGSTOP);
	hop(action);
	_exit(0);
}

unsigned int step_through(hop_t *hop, action_t *action)
{
	struct addresses *outer = shared_memory(sizeof(*outer));
	unsigned int steps = 0, differences = 0;
	struct state now, before;
	int signal = 0;

	pin_to_cpu(0);
	child = spawn();
	if (!child)
		run_child(hop, action, outer);
	TRY(waitpid(child, NULL, 0));
	while ((now = read_state()).pc != (uintptr_t)hop) {
		if (!steps++) {
			sampler_watch(AT_SWITCH, child);
			STORE(request->stacks_left, UINT32_MAX);
		}
		CHECK(!step(0));
	}

	push(return_from_entry(now));
	for (steps = 0; pending_count; steps++) {
		const bool enters_handler = signal;
		const struct state *innermost = &pending[pending_count - 1];

		differences += !is_right(now, outer, differences);
		before = now;
		signal = step(signal);
		now = read_state();
		if (enters_handler)
			push(before);
		if (enters_handler || has_called(before, now))
			push(return_from_entry(now));
		else if (now.pc == innermost->pc && now.sp == innermost->sp)
			pending_count--;
	}
	stop_child(child);
	if (differences) {
		print_growth();
		fail("%u of %u stacks differ", differences, steps);
	}
	return steps;
}
