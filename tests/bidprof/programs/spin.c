// SPDX-License-Identifier: GPL-2.0
/*
 * Usage: spin MILLISECONDS [loop|thread|clock|deep|jit|write]
 *        spin MILLISECONDS exec PROGRAM [ARG]...
 *        spin ROUNDS rounds|deep_writes
 *
 * Uses that much CPU time, so that it is sampled however busy the machine is.
 * With -1 it runs for ever, and naps most of the time.
 * `rounds` does a fixed amount of work instead, for benchmarks.
 * -DHOT=name names the function that spins.
 */
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#ifndef HOT
#define HOT hot
#endif

#define NOINLINE __attribute__((noinline))

static long milliseconds;
static long rounds;
static clock_t started;

static int more(void)
{
	if (rounds)
		return --rounds;
	if (milliseconds < 0)
		return !usleep(3333);
	return (clock() - started) / (CLOCKS_PER_SEC / 1000) < milliseconds;
}

NOINLINE void HOT(void)
{
	do {
		for (volatile int i = 0; i < 100000; i++)
			;
	} while (more());
}

NOINLINE void outer(void)
{
	HOT();
}

NOINLINE void *in_thread(void *unused)
{
	outer();
	return NULL;
}

NOINLINE void read_clock(void)
{
	struct timespec now;

	do {
		for (int i = 0; i < 5000; i++) {
			clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
			time(NULL);
		}
	} while (more());
}

NOINLINE void descend(int levels)
{
	if (levels)
		descend(levels - 1);
	else
		outer();
}

/* Copied to anonymous memory, so it refers to nothing outside itself. */
NOINLINE void generated(void)
{
	for (volatile int i = 0; i < 100000; i++)
		;
}

NOINLINE void run_generated(void)
{
	void *code = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC,
			  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	memcpy(code, generated, 128);
	__builtin___clear_cache(code, code + 128);
	do {
		((void (*)(void))code)();
	} while (more());
}

NOINLINE long write_once(int fd, size_t length)
{
	static char buffer[1 << 16];

	return write(fd, buffer, length);
}

NOINLINE void write_small(int fd)
{
	for (int i = 0; i < 30; i++)
		write_once(fd, 1);
}

NOINLINE void write_big(int fd)
{
	for (int i = 0; i < 7; i++)
		write_once(fd, 1 << 16);
}

NOINLINE void write_failing(int fd)
{
	for (int i = 0; i < 3; i++)
		write_once(fd, 1);
}

NOINLINE void write_at_depth(int fd, int levels)
{
	if (levels)
		write_at_depth(fd, levels - 1);
	else
		write_once(fd, 1);
}

/* Stacks of very different lengths, in turn. */
NOINLINE void deep_writes(int fd, long count)
{
	for (long i = 0; i < count; i++)
		write_at_depth(fd, i % 30 ? 40 : 110);
}

int main(int argc, char **argv)
{
	const char *mode = argc > 2 ? argv[2] : "loop";
	pthread_t thread;

	milliseconds = atol(argv[1]);
	started = clock();
	if (!strcmp(mode, "rounds"))
		rounds = milliseconds;
	if (!strcmp(mode, "thread")) {
		pthread_create(&thread, NULL, in_thread, NULL);
		pthread_join(thread, NULL);
	} else if (!strcmp(mode, "clock")) {
		read_clock();
	} else if (!strcmp(mode, "deep")) {
		descend(200);
	} else if (!strcmp(mode, "jit")) {
		run_generated();
	} else if (!strcmp(mode, "deep_writes")) {
		deep_writes(open("/dev/null", O_WRONLY), milliseconds);
	} else if (!strcmp(mode, "write")) {
		write_small(open("/dev/null", O_WRONLY));
		write_big(open("/dev/null", O_WRONLY));
		write_failing(open("/dev/full", O_WRONLY));
	} else {
		outer();
	}
	if (!strcmp(mode, "exec"))
		return execvp(argv[3], argv + 3);
	return 0;
}
