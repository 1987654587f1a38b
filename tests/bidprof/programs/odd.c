// SPDX-License-Identifier: GPL-2.0
/*
 * Usage: odd libraries LIBRARY...	loads them all, then works in each
 *        odd plugins LIBRARY...		loads each in turn, and calls it once
 *        odd unload LIBRARY		loads it, unloads it, says so and waits
 *        odd survive LIBRARY		works in it for ever, after the main thread has exited
 *        odd sleeps			sleeps once for 2 s, and 200 times for 0.5 ms
 *        odd jit NAME...		runs generated code under each name in turn
 *        odd late_jit [NAME]		runs generated code, and names it only at the end
 *        odd buffered_jit OLD NEW	as jit, but the line for NEW is flushed only at exit
 *        odd dumped_jit			runs code at two addresses, and rewrites its map after each
 *        odd endless_jit NAME		runs generated code until SIGTERM, and names it then
 *        odd storm SECONDS		forks children and grandchildren that exit at once
 *        odd reap COMMAND...		runs it and reaps its orphans, which the guest's init does not
 *
 * With -DLIBRARY, this is such a library.
 */
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define NOINLINE __attribute__((noinline))
#define CODE ((void *)0x10000000)

typedef void work_t(void);

/* Also copied to anonymous memory, so it refers to nothing outside itself. */
NOINLINE void work(void)
{
	for (volatile int i = 0; i < 100000; i++)
		;
}

#ifndef LIBRARY
NOINLINE void repeat(work_t *function, long milliseconds)
{
	clock_t end = clock() + milliseconds * (CLOCKS_PER_SEC / 1000);

	while (clock() < end)
		function();
}

static work_t *load(const char *path)
{
	return dlsym(dlopen(path, RTLD_NOW), "work");
}

static void *survive(void *function)
{
	for (;;)
		repeat(function, 1000);
}

NOINLINE void long_sleep(void)
{
	sleep(2);
}

NOINLINE void short_sleeps(void)
{
	for (int i = 0; i < 200; i++)
		usleep(500);
}

static FILE *open_map(const char *mode)
{
	char path[64];

	snprintf(path, sizeof(path), "/tmp/perf-%d.map", getpid());
	return fopen(path, mode);
}

static void add_line(FILE *map, void *code, const char *name)
{
	fprintf(map, "%lx 80 %s\n", (long)code, name);
}

static void name_code(const char *name)
{
	FILE *map = open_map("a");

	add_line(map, CODE, name);
	fclose(map);
}

static void generate(void)
{
	mmap(CODE, 4096, PROT_READ | PROT_WRITE | PROT_EXEC,
	     MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
	memcpy(CODE, work, 128);
	memcpy(CODE + 128, work, 128);
	__builtin___clear_cache(CODE, CODE + 256);
}

/* Two callers, so that a stack tells which name it should have. */
NOINLINE void first_code(long milliseconds)
{
	repeat(CODE, milliseconds);
}

NOINLINE void second_code(long milliseconds)
{
	repeat(CODE, milliseconds);
}

static void buffered_jit(const char *old, const char *new)
{
	FILE *map = open_map("w");

	generate();
	add_line(map, CODE, old);
	add_line(map, CODE + 128, "lasting");
	fflush(map);
	first_code(100);
	repeat(CODE + 128, 100);
	add_line(map, CODE, new);
	second_code(100);
}

/* As `jcmd PID Compiler.perfmap` does: the new line is not the last. */
static void dumped_jit(void)
{
	FILE *map;

	generate();
	repeat(CODE + 128, 100);
	map = open_map("w");
	add_line(map, CODE + 128, "early");
	fclose(map);
	first_code(100);
	map = open_map("w");
	add_line(map, CODE, "later");
	add_line(map, CODE + 128, "early");
	fclose(map);
}

static volatile sig_atomic_t is_terminated;

static void terminate(int signal)
{
	is_terminated = 1;
}

static void storm(long seconds)
{
	long forks = 0;

	for (time_t end = time(NULL) + seconds; time(NULL) < end; forks += 16) {
		for (int i = 0; i < 8; i++) {
			if (!fork()) {
				fork();
				getppid();
				_exit(0);
			}
		}
		while (wait(NULL) > 0)
			;
	}
	/* For the last orphans. */
	sleep(1);
	printf("%ld forks\n", forks);
}

int main(int argc, char **argv)
{
	const char *mode = argv[1];
	pthread_t thread;

	if (!strcmp(mode, "libraries")) {
		for (int i = 2; i < argc; i++)
			load(argv[i]);
		for (int i = 2; i < argc; i++)
			repeat(load(argv[i]), 3);
	} else if (!strcmp(mode, "plugins")) {
		for (int i = 2; i < argc; i++)
			load(argv[i])();
	} else if (!strcmp(mode, "unload")) {
		void *library = dlopen(argv[2], RTLD_NOW);

		usleep(50000);
		dlclose(library);
		dprintf(1, "closed\n");
		pause();
	} else if (!strcmp(mode, "survive")) {
		pthread_create(&thread, NULL, survive, load(argv[2]));
		pthread_exit(NULL);
	} else if (!strcmp(mode, "sleeps")) {
		long_sleep();
		short_sleeps();
	} else if (!strcmp(mode, "jit")) {
		generate();
		for (int i = 2; i < argc; i++) {
			name_code(argv[i]);
			(i == 2 ? first_code : second_code)(200);
		}
	} else if (!strcmp(mode, "late_jit")) {
		generate();
		first_code(20);
		usleep(400000);
		if (argc > 2)
			name_code(argv[2]);
	} else if (!strcmp(mode, "buffered_jit")) {
		buffered_jit(argv[2], argv[3]);
	} else if (!strcmp(mode, "dumped_jit")) {
		dumped_jit();
	} else if (!strcmp(mode, "endless_jit")) {
		signal(SIGTERM, terminate);
		generate();
		while (!is_terminated)
			first_code(1);
		name_code(argv[2]);
	} else if (!strcmp(mode, "storm")) {
		storm(atol(argv[2]));
	} else if (!strcmp(mode, "reap")) {
		prctl(PR_SET_CHILD_SUBREAPER, 1);
		if (!fork())
			return execvp(argv[2], argv + 2);
		while (wait(NULL) > 0)
			;
	}
	return 0;
}
#endif
