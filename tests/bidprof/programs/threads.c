// SPDX-License-Identifier: GPL-2.0
/*
 * Threads whose stacks and states are known. Each mode runs until it is killed.
 *
 * idle N       N threads wait for work
 * mixed N      those, a thread in D state, one with a hostile name, and a zombie child
 * busy         two threads compute, one computes and sleeps in turn, and one waits for work
 * locked FILE  FILE must be on a file system that dies before the first SIGUSR1. Then a thread
 *              waits for it while holding mmap_lock, and at the second another waits for that.
 */
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "measured.h"

static volatile long sink;
static char *mapped;
static int memory;

static NOINLINE void *await_work(void *name)
{
	prctl(PR_SET_NAME, name);
	for (;;)
		pause();
}

static NOINLINE void *await_child(void *name)
{
	prctl(PR_SET_NAME, name);
	if (!vfork()) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		for (;;)
			pause();
	}
	return NULL;
}

static NOINLINE void compute(void)
{
	for (int i = 0; i < 100000; i++)
		sink++;
}

static NOINLINE void *keep_computing(void *name)
{
	prctl(PR_SET_NAME, name);
	for (;;)
		compute();
}

static NOINLINE void *alternate(void *name)
{
	prctl(PR_SET_NAME, name);
	for (;;) {
		compute();
		usleep(1500);
	}
}

/* A fault on behalf of /proc/PID/mem does not let go of mmap_lock. */
static NOINLINE void *hold_lock(void *name)
{
	char byte;

	prctl(PR_SET_NAME, name);
	sink = pread(memory, &byte, 1, (off_t)mapped);
	return NULL;
}

static void start(void *(*function)(void *), char *name)
{
	pthread_attr_t attributes;
	pthread_t thread;

	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, 128 << 10);
	if (pthread_create(&thread, &attributes, function, name))
		exit(1);
}

static void say_ready(void)
{
	puts("ready");
	fflush(stdout);
}

static NOINLINE void lock_mappings(const char *path)
{
	sigset_t signals;
	int signal;

	sigemptyset(&signals);
	sigaddset(&signals, SIGUSR1);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	mapped = mmap(NULL, 4096, PROT_READ, MAP_PRIVATE, open(path, O_RDONLY), 0);
	memory = open("/proc/self/mem", O_RDONLY);
	say_ready();
	sigwait(&signals, &signal);
	start(hold_lock, "holder");
	sigwait(&signals, &signal);
	sink = (long)mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

int main(int argc, char **argv)
{
	if (!strcmp(argv[1], "locked")) {
		lock_mappings(argv[2]);
		return 1;
	}
	if (!strcmp(argv[1], "mixed") && !fork())
		return 0;
	for (int i = argc > 2 ? atoi(argv[2]) : 1; i; i--)
		start(await_work, "worker");
	if (!strcmp(argv[1], "mixed")) {
		start(await_work, "\033[2J\nevil");
		start(await_child, "parent");
	} else if (!strcmp(argv[1], "busy")) {
		start(keep_computing, "busy");
		start(keep_computing, "busy");
		start(alternate, "alternating");
	}
	say_ready();
	for (;;)
		pause();
}
