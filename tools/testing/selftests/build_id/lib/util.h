/* SPDX-License-Identifier: GPL-2.0 */
/* Small helpers. None of them returns an error: they end the process instead. */
#ifndef BUILD_ID_UTIL_H
#define BUILD_ID_UTIL_H

#include <errno.h>
#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <sys/types.h>
#include <unistd.h>

#include "kselftest.h"

#define PAGE ((size_t)getpagesize())

/* How long to wait for something that must happen, on a very slow machine. */
#define PATIENCE_SECONDS 60

__noreturn __printf(1, 2) void fail(const char *format, ...);
long check_call(long result, const char *call, const char *file, int line);

#define CHECK(condition) \
	((condition) ? (void)0 : fail("%s:%d: not true: %s", __FILE__, __LINE__, #condition))

void check_equal(long got, long want, const char *what, const char *file, int line);
#define CHECK_EQUAL(got, want) check_equal(got, want, #got, __FILE__, __LINE__)

/* The result of a call that returns a negative number and sets errno on failure. */
#define TRY(call) check_call(call, #call, __FILE__, __LINE__)

double now(void);
bool keep_waiting(double since, const char *what);

/* Repeats the statement that follows until @condition holds, or fails. */
#define UNTIL(condition) \
	for (double since_ = now(); !(condition) && keep_waiting(since_, #condition);)

#define WAIT_FOR(condition) ({ UNTIL(condition) usleep(1000); })

#define LOAD(place) __atomic_load_n(&(place), __ATOMIC_ACQUIRE)
#define STORE(place, value) __atomic_store_n(&(place), value, __ATOMIC_RELEASE)

/* A string that is never freed. */
__printf(1, 2) char *text(const char *format, ...);

/* A positive number from the command line. */
long parse_count(const char *argument, const char *what);

/* Zeroed memory that children share. */
void *shared_memory(size_t size);

/* Maps a page and unmaps it, after which the kernel remembers nothing about this process. */
void change_address_space(void);

void pin_to_cpu(int cpu);

/* Like fork(), but the child dies with its parent. */
pid_t spawn(void);
void wait_for_success(pid_t child);
void stop_child(pid_t child);

pthread_t start_thread(void *(*function)(void *), void *argument);

/* Runs a program from $PATH with its output discarded. The list ends with NULL. */
void run(const char *program, ...);

#endif
