// SPDX-License-Identifier: GPL-2.0
#include <dlfcn.h>
#include <execinfo.h>
#include <link.h>
#include <signal.h>
#include <sys/syscall.h>

#include "lib/files.h"
#include "lib/kernel.h"
#include "visit.h"

/* Neither capture() nor syscall() is longer. */
#define FUNCTION_SIZE_MAX 512

struct addresses callers;

static __u64 capture_caller;

[[gnu::noinline]] void list_callers(struct addresses *stack)
{
	void *frames[UNWIND_FRAMES];
	int depth = backtrace(frames, UNWIND_FRAMES);

	CHECK(depth > 2);
	stack->bytes = 0;
	for (int i = 2; i < depth; i++)
		push_address(stack, (uintptr_t)frames[i]);
}

void *load_symbol(const char *path, const char *name)
{
	void *library = dlopen(path, RTLD_LAZY);
	void *symbol = library ? dlsym(library, name) : NULL;

	if (!symbol)
		fail("%s", dlerror());
	return symbol;
}

char *unwind_fixture(const char *name)
{
	return installed(text("data/unwind-%s", name));
}

static int read_tables(struct dl_phdr_info *object, size_t size, void *unused)
{
	for (unsigned int i = 0; i < object->dlpi_phnum; i++) {
		typeof(object->dlpi_phdr) segment = &object->dlpi_phdr[i];
		uintptr_t start = object->dlpi_addr + segment->p_vaddr;

		if (segment->p_type != PT_LOAD || segment->p_flags & PF_W)
			continue;
		for (uintptr_t at = start & -PAGE; at < start + segment->p_filesz; at += PAGE)
			(void)LOAD(*(char *)at);
	}
	return 0;
}

void read_all_tables(void)
{
	dl_iterate_phdr(read_tables, NULL);
}

[[gnu::noinline]] static void note_callers(void)
{
	list_callers(&callers);
	/* Keeps that call from becoming a jump. */
	asm volatile("" ::: "memory");
}

[[gnu::noinline]] void visit(hop_t *hop, action_t *prepare, action_t *action)
{
	/* Opaque to the compiler, which would otherwise make two call sites. */
	static int pass;

	for (STORE(pass, 0); LOAD(pass) < 2; STORE(pass, pass + 1)) {
		hop(LOAD(pass) ? action : note_callers);
		if (prepare && !LOAD(pass))
			prepare();
	}
}

static bool interrupts(void)
{
	return request->context == AT_TIMER || request->context == AT_CYCLES ||
	       request->context == AT_NMI;
}

[[gnu::noinline]] void capture(void)
{
	/* Not through a PLT, whose first use would add frames. */
	typeof(syscall) *call = dlsym(RTLD_NEXT, "syscall");
	const bool spins = interrupts();
	/* An NMI in the kernel's entry code finds no user registers, and gets no frames. */
	int retries = request->context == AT_NMI || request->context == AT_CYCLES ? 5 : 0;

	capture_caller = (uintptr_t)__builtin_return_address(0);
	do {
		STORE(request->stacks_left, 1);
		while (LOAD(request->stacks_left)) {
			if (request->context == AT_SWITCH)
				call(SYS_ppoll, NULL, 0, &(struct timespec){ 0, 1000000 }, NULL, 0);
			else if (!spins)
				call(SYS_kill, request->tid, SIGURG);
		}
	} while (retries-- && !LOAD(result->kfunc.bytes));
}

static bool is_within(__u64 address, void *function)
{
	return address - (uintptr_t)function < FUNCTION_SIZE_MAX;
}

static void push_within(struct addresses *want, const struct addresses *stack, void *function)
{
	__u64 address = stack->at[depth_of(want)];

	push_address(want, is_within(address, function) ? address : (uintptr_t)function);
}

struct addresses expected_for(const struct addresses *stack)
{
	/* A task can be preempted anywhere. */
	const bool may_be_in_capture = request->context == AT_SWITCH && !result->was_asleep;
	struct addresses want = {};

	if (!interrupts() && !(may_be_in_capture && is_within(stack->at[0], capture)))
		push_within(&want, stack, dlsym(RTLD_NEXT, "syscall"));
	push_within(&want, stack, capture);
	if (capture_caller != callers.at[0])
		push_address(&want, capture_caller);
	for (unsigned int i = 0; i < depth_of(&callers); i++)
		push_address(&want, callers.at[i]);
	return want;
}

static void expect(const struct addresses *stack, bool all)
{
	struct addresses want = expected_for(stack);

	if (is_prefix(stack, &want) && (!all || stack->bytes == want.bytes))
		return;
	print_stack("the kernel", stack, getpid());
	print_stack("backtrace()", &want, getpid());
	print_growth();
	fail("the stacks differ");
}

void expect_all(const struct addresses *stack)
{
	expect(stack, true);
}

void expect_start(const struct addresses *stack)
{
	expect(stack, false);
}

void expect_whole(void)
{
	expect_all(&result->kfunc);
	CHECK_EQUAL(result->end, END_WHOLE);
}
