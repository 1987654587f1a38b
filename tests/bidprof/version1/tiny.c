// SPDX-License-Identifier: GPL-2.0
/* Needs no library, so the store that holds it is small. For x86-64. */
#define NOINLINE __attribute__((noinline))

NOINLINE void call(long number, long first)
{
	asm volatile("syscall" : "+a"(number) : "D"(first), "S"(0), "d"(0) : "rcx", "r11");
}

NOINLINE void spin(int rounds)
{
	for (volatile int i = 0; i < rounds * 200000; i++)
		;
}

NOINLINE void light(void)
{
	spin(10);
}

NOINLINE void heavy(void)
{
	spin(40);
	for (int i = 0; i < 300; i++)
		call(1, -1);
}

void _start(void)
{
	light();
	heavy();
#ifdef WAITS
	call(35, (long)(long[]){ 0, 20000000 });
#endif
	call(60, 0);
}
