// SPDX-License-Identifier: GPL-2.0
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>

#include "util.h"

void fail(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	printf("# ");
	vprintf(format, arguments);
	printf("\n");
	va_end(arguments);
	fflush(stdout);
	_exit(KSFT_FAIL);
}

long check_call(long result, const char *call, const char *file, int line)
{
	if (result < 0)
		fail("%s:%d: %s: %m", file, line, call);
	return result;
}

void check_equal(long got, long want, const char *what, const char *file, int line)
{
	if (got != want)
		fail("%s:%d: %s is %ld, not %ld", file, line, what, got, want);
}

double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec + time.tv_nsec / 1e9;
}

bool keep_waiting(double since, const char *what)
{
	if (now() - since > PATIENCE_SECONDS)
		fail("still not true after %d s: %s", PATIENCE_SECONDS, what);
	return true;
}

char *text(const char *format, ...)
{
	va_list arguments;
	char *result;

	va_start(arguments, format);
	TRY(vasprintf(&result, format, arguments));
	va_end(arguments);
	return result;
}

long parse_count(const char *argument, const char *what)
{
	char *end;
	long count = strtol(argument, &end, 10);

	if (*end || count <= 0 || count > INT32_MAX)
		fail("%s must be a whole number above 0, not '%s'", what, argument);
	return count;
}

void *shared_memory(size_t size)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE,
			    MAP_SHARED | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);

	CHECK(memory != MAP_FAILED);
	return memory;
}

void change_address_space(void)
{
	TRY(munmap(mmap(NULL, PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), PAGE));
}

void pin_to_cpu(int cpu)
{
	cpu_set_t set;

	CPU_ZERO(&set);
	CPU_SET(cpu, &set);
	if (sched_setaffinity(0, sizeof(set), &set))
		fail("cannot run on CPU %d (two CPUs are needed): %m", cpu);
}

pid_t spawn(void)
{
	pid_t parent = getpid(), child;

	fflush(stdout);
	child = TRY(fork());
	if (!child) {
		TRY(prctl(PR_SET_PDEATHSIG, SIGKILL));
		if (getppid() != parent)
			_exit(KSFT_FAIL);
	}
	return child;
}

void wait_for_success(pid_t child)
{
	int status;

	TRY(waitpid(child, &status, 0));
	if (status)
		fail("process %d ended with wait status %#x", child, status);
}

void stop_child(pid_t child)
{
	TRY(kill(child, SIGKILL));
	TRY(waitpid(child, NULL, 0));
}

pthread_t start_thread(void *(*function)(void *), void *argument)
{
	pthread_t thread;

	CHECK_EQUAL(pthread_create(&thread, NULL, function, argument), 0);
	return thread;
}

void run(const char *program, ...)
{
	const char *argv[16] = { program };
	va_list arguments;
	pid_t child;

	va_start(arguments, program);
	for (size_t i = 1; argv[i - 1]; i++) {
		CHECK(i < ARRAY_SIZE(argv));
		argv[i] = va_arg(arguments, const char *);
	}
	va_end(arguments);

	child = spawn();
	if (!child) {
		TRY(dup2(TRY(open("/dev/null", O_WRONLY)), STDOUT_FILENO));
		execvp(program, (char **)argv);
		perror(program);
		_exit(KSFT_FAIL);
	}
	wait_for_success(child);
}
