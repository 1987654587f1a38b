// SPDX-License-Identifier: GPL-2.0
/* Preloaded into a program: samples its stacks, and writes them and its mappings at exit. */
#include <execinfo.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/time.h>

#define SAMPLES_MAX 8192
#define DEPTH_MAX 128

/* The handler, and the signal's trampoline. */
#define OWN_FRAMES 2

static struct sample {
	void *frames[DEPTH_MAX];
	int depth;
} samples[SAMPLES_MAX];
static sig_atomic_t count;

static void take_sample(int signal)
{
	if (count < SAMPLES_MAX) {
		samples[count].depth = backtrace(samples[count].frames, DEPTH_MAX);
		count++;
	}
}

static void sample_every(long microseconds)
{
	const struct itimerval timer = { { 0, microseconds }, { 0, microseconds } };

	setitimer(ITIMER_REAL, &timer, NULL);
}

__attribute__((constructor)) static void start(void)
{
	/* The first call loads the unwinder, which a handler must not. */
	backtrace(samples[0].frames, DEPTH_MAX);
	unsetenv("LD_PRELOAD");
	signal(SIGALRM, take_sample);
	sample_every(500);
}

__attribute__((destructor)) static void finish(void)
{
	FILE *out = fopen(getenv("RECORDING"), "w"), *maps = fopen("/proc/self/maps", "r");
	char line[4096];

	sample_every(0);
	if (!out || !maps)
		abort();
	while (fgets(line, sizeof(line), maps))
		fprintf(out, "mapping %s", line);
	for (int i = 0; i < count; i++) {
		fprintf(out, "stack");
		for (int j = OWN_FRAMES; j < samples[i].depth; j++)
			fprintf(out, " %p", samples[i].frames[j]);
		fprintf(out, "\n");
	}
	fclose(out);
}
