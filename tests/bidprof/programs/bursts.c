// SPDX-License-Identifier: GPL-2.0
/*
 * Usage: bursts MILLISECONDS
 *
 * Two threads in turn use that much CPU time: `steady` at once, and `bursty` on a
 * CPU that is mostly idle. Each prints its name and the microseconds that it got.
 */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "measured.h"

static long microseconds;

static void work(const char *name, int pauses)
{
	unsigned int seed = 1;

	prctl(PR_SET_NAME, name);
	while (thread_microseconds() < microseconds) {
		for (volatile int i = rand_r(&seed) % 200000; i > 0; i--)
			;
		if (pauses)
			usleep(1000 + rand_r(&seed) % 2000);
	}
	printf("%s %ld\n", name, thread_microseconds());
}

static void *bursty(void *unused)
{
	work("bursty", 1);
	return NULL;
}

int main(int argc, char **argv)
{
	pthread_t thread;

	microseconds = 1000 * atol(argv[1]);
	pthread_create(&thread, NULL, bursty, NULL);
	pthread_join(thread, NULL);
	work("steady", 0);
	return 0;
}
