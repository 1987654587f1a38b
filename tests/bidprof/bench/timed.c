// SPDX-License-Identifier: GPL-2.0
/*
 * Usage: timed FILE COMMAND [ARG]...
 *
 * Appends COMMAND's elapsed and CPU microseconds, and its peak KiB, to FILE.
 * With RUNS=N in the environment, it does so N times.
 */
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static long now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1000000 + time.tv_nsec / 1000;
}

static long microseconds(struct timeval time)
{
	return time.tv_sec * 1000000 + time.tv_usec;
}

static int run(FILE *results, char **command)
{
	long start = now();
	struct rusage usage;
	int status;

	if (!fork()) {
		execvp(command[0], command);
		perror(command[0]);
		_exit(127);
	}
	if (wait3(&status, 0, &usage) < 0)
		return 2;
	fprintf(results, "%ld %ld %ld\n", now() - start,
		microseconds(usage.ru_utime) + microseconds(usage.ru_stime), usage.ru_maxrss);
	return !!status;
}

int main(int argc, char **argv)
{
	FILE *results = argc > 2 ? fopen(argv[1], "ae") : NULL;
	int status = results ? 0 : 2;

	for (int runs = atoi(getenv("RUNS") ?: "1"); runs > 0 && !status; runs--)
		status = run(results, argv + 2);
	return status;
}
