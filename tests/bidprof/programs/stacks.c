// SPDX-License-Identifier: GPL-2.0
/*
 * Usage: stacks sort|memfd|fiber|opaque|signal|DEPTH
 *
 * Reaches spin() by ways that are hard to unwind. For x86-64 and arm64.
 */
#define _GNU_SOURCE
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include "measured.h"

#define FUNCTION(name, code) \
	".globl " #name "; .type " #name ", %function; " #name ":" code ";" \
	".size " #name ", . - " #name ";"

/*
 * None but store() has unwinding tables. framed() keeps a frame pointer. opaque() does
 * not, and the size of its frame is an argument. store() faults at its first byte.
 */
asm(".pushsection .text; .balign 4;"
#ifdef __x86_64__
    FUNCTION(framed, "push %rbp; mov %rsp, %rbp; call *%rdi; pop %rbp; ret")
    FUNCTION(opaque, "sub %rsi, %rsp; push %rsi; call *%rdi; pop %rsi; add %rsi, %rsp; ret")
    FUNCTION(before_store, "ret")
    FUNCTION(store, ".cfi_startproc; movb $0, (%rdi); ret; .cfi_endproc")
#else
    FUNCTION(framed, "stp x29, x30, [sp, -16]!; mov x29, sp; blr x0; ldp x29, x30, [sp], 16; ret")
    FUNCTION(opaque, "str x30, [sp, -16]!; sub sp, sp, x1; str x1, [sp, -16]!; blr x0;"
		     "ldr x1, [sp], 16; add sp, sp, x1; ldr x30, [sp], 16; ret")
    FUNCTION(before_store, "ret")
    FUNCTION(store, ".cfi_startproc; strb wzr, [x0]; ret; .cfi_endproc")
#endif
    ".popsection");

void framed(void (*callee)(void));
void opaque(void (*callee)(void), long frame_size);
void store(char *address);

static char other_stack[1 << 16] __attribute__((aligned(16)));

NOINLINE void spin(void)
{
	MEASURE(150, for (volatile int i = 0; i < 100000; i++));
}

NOINLINE int compare(const void *a, const void *b)
{
	spin();
	return 0;
}

NOINLINE void by_sort(void)
{
	qsort(other_stack, 2, 1, compare);
}

/* As a JIT leaves it: the first page is a hole. */
NOINLINE void by_memfd(void)
{
	const size_t page = getpagesize();
	int file = memfd_create("code", 0);
	char *code;

	if (ftruncate(file, 4 * page))
		abort();
	code = mmap(NULL, 4 * page, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_SHARED, file, 0);
	code = memcpy(code + 2 * page, framed, (char *)opaque - (char *)framed);
	__builtin___clear_cache(code, code + page);
	((typeof(&framed))code)(spin);
}

NOINLINE void in_fiber(void)
{
	spin();
}

NOINLINE void by_fiber(void)
{
	ucontext_t home, fiber;

	getcontext(&fiber);
	fiber.uc_stack = (stack_t){ .ss_sp = other_stack, .ss_size = sizeof(other_stack) };
	fiber.uc_link = &home;
	makecontext(&fiber, in_fiber, 0);
	swapcontext(&home, &fiber);
}

NOINLINE void by_opaque(void)
{
	opaque(spin, 16);
}

NOINLINE void on_fault(int signal)
{
	spin();
	_exit(0);
}

NOINLINE void by_signal(void)
{
	sigaltstack(&(stack_t){ .ss_sp = other_stack, .ss_size = sizeof(other_stack) }, NULL);
	sigaction(SIGSEGV, &(struct sigaction){ .sa_handler = on_fault, .sa_flags = SA_ONSTACK }, NULL);
	store(NULL);
}

NOINLINE void descend(int levels)
{
	static volatile int returns;

	if (levels > 1)
		descend(levels - 1);
	else
		spin();
	returns++;
}

NOINLINE void choose(const char *way)
{
	if (!strcmp(way, "sort"))
		by_sort();
	else if (!strcmp(way, "memfd"))
		by_memfd();
	else if (!strcmp(way, "fiber"))
		by_fiber();
	else if (!strcmp(way, "opaque"))
		by_opaque();
	else if (!strcmp(way, "signal"))
		by_signal();
	else
		descend(atoi(way));
}

int main(int argc, char **argv)
{
	choose(argv[1]);
	return 0;
}
