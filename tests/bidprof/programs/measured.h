/* SPDX-License-Identifier: GPL-2.0 */
#include <sys/prctl.h>
#include <time.h>

#define NOINLINE __attribute__((noinline))

static inline long thread_microseconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

/*
 * Repeats a statement for that much CPU time. Meanwhile the thread is named
 * "measured", so a test knows the true callers of each sample with that name.
 */
#define MEASURE(milliseconds, statement) do {					\
	long end = thread_microseconds() + 1000 * (milliseconds);		\
										\
	prctl(PR_SET_NAME, "measured");						\
	while (thread_microseconds() < end)					\
		statement;							\
	prctl(PR_SET_NAME, "done");						\
} while (0)
