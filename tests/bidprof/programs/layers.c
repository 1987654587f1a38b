// SPDX-License-Identifier: GPL-2.0
/* Labels mark the places whose names the tests ask for. */

#include <stdlib.h>

#ifndef LOCAL
#define LOCAL local_one
#endif
#ifndef VALUE
#define VALUE 1
#endif

#define MARK(label) asm volatile(".globl " #label "\n" #label ": nop")
#define INLINED static inline __attribute__((always_inline))
#define CALLED __attribute__((noinline, used))

volatile int sink;

INLINED void innermost(void)
{
	MARK(marker);
}

INLINED void middle(void)
{
	innermost();
	sink = VALUE;
}

CALLED __attribute__((cold)) void complain(void)
{
	sink = 6;
}

INLINED void give_up(void)
{
	complain();
	MARK(cold_marker);
	abort();
}

/* gcc moves the failure to outer.cold. */
CALLED void outer(int number)
{
	if (number == 7)
		give_up();
	middle();
}

static CALLED void LOCAL(void)
{
	sink = 2;
	sink = 3;
}

/* These also spell C++'s float and pointer to int. */
CALLED void f(void)
{
	sink = 4;
}

CALLED void Pi(void)
{
	sink = 5;
}

#ifdef DROPPED
void dropped(void)
{
	asm volatile(".skip 0x8000");
}
#endif

int main(int argc, char **argv)
{
	outer(argc);
	LOCAL();
	f();
	Pi();
	return 0;
}
