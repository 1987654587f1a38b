// SPDX-License-Identifier: GPL-2.0
/*
 * Usage: timed FILE COMMAND [ARG]...
 *
 * Appends COMMAND's elapsed and CPU microseconds, and its peak KiB, to FILE.
 */
#include <stdio.h>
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

int main(int argc, char **argv)
{
	FILE *results = argc > 2 ? fopen(argv[1], "ae") : NULL;
	long start = now();
	struct rusage usage;
	int status;

	if (!results)
		return 2;
	if (!fork()) {
		execvp(argv[2], argv + 2);
		perror(argv[2]);
		_exit(127);
	}
	if (wait3(&status, 0, &usage) < 0)
		return 2;
	fprintf(results, "%ld %ld %ld\n", now() - start,
		microseconds(usage.ru_utime) + microseconds(usage.ru_stime), usage.ru_maxrss);
	return !!status;
}
