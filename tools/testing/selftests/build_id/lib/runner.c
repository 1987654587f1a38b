// SPDX-License-Identifier: GPL-2.0
#include <poll.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "kernel.h"
#include "mounts.h"
#include "runner.h"

#define CASE_SECONDS (3 * PATIENCE_SECONDS)
#define REASON_SIZE 256

struct test {
	void (*function)(const void *argument);
	const void *argument;
	enum test_modes modes;
	bool knobs_on;
	char *name;
};

static struct test tests[1024];
static unsigned int test_count;
static char *skip_reason;

bool knobs_on;

void *copy_of(const void *value, size_t size)
{
	void *copy = malloc(size);

	CHECK(copy);
	return memcpy(copy, value, size);
}

static void add(struct test test)
{
	CHECK(test_count < ARRAY_SIZE(tests));
	if (has_stats())
		test.name = text("%s (knobs %s)", test.name, test.knobs_on ? "on" : "off");
	tests[test_count++] = test;
}

void test_add(void (*function)(const void *argument), const void *argument,
	      enum test_modes modes, const char *name, ...)
{
	struct test test = { function, argument, modes, modes & KNOBS_ON };
	va_list arguments;

	va_start(arguments, name);
	TRY(vasprintf(&test.name, name, arguments));
	va_end(arguments);
	add(test);
	if (modes == BOTH_WAYS && has_stats()) {
		test.knobs_on = false;
		add(test);
	}
}

void skip(const char *reason)
{
	snprintf(skip_reason, REASON_SIZE, "%s", reason);
	fflush(stdout);
	_exit(KSFT_SKIP);
}

static __noreturn void run_in_child(const struct test *test)
{
	if (test->modes == WITH_CACHE && has_stats() && !has_cache())
		skip("CONFIG_INODE_BUILD_ID is off");
	knobs_on = test->knobs_on;
	/* Turning the cache off empties it, so no case sees another's entries. */
	set_knobs(false, false);
	set_knobs(knobs_on, knobs_on);
	fs_enter("tmpfs");
	stats_mark();
	test->function(test->argument);
	wait_for_idle_slots();
	fflush(stdout);
	_exit(KSFT_PASS);
}

static bool ends_within(pid_t child, int seconds)
{
	struct pollfd process = { TRY(syscall(SYS_pidfd_open, child, 0)), POLLIN };
	bool ended = TRY(poll(&process, 1, seconds * 1000));

	close(process.fd);
	return ended;
}

static void run_test(const struct test *test)
{
	pid_t child = spawn();
	int status;

	if (!child)
		run_in_child(test);
	if (!ends_within(child, CASE_SECONDS)) {
		ksft_print_msg("no end after %d s\n", CASE_SECONDS);
		kill(child, SIGKILL);
		if (!ends_within(child, PATIENCE_SECONDS))
			ksft_exit_fail_msg("stuck in the kernel: %s\n", test->name);
	}
	TRY(waitpid(child, &status, 0));
	if (WIFSIGNALED(status))
		ksft_print_msg("killed by signal %d\n", WTERMSIG(status));
	if (WIFEXITED(status) && WEXITSTATUS(status) == KSFT_SKIP)
		ksft_test_result_code(KSFT_SKIP, test->name, "%s", skip_reason);
	else
		ksft_test_result(!status, "%s\n", test->name);
}

static void unmount_all(const void *unused)
{
	fs_unmount_all();
}

static bool is_chosen(const struct test *test, int argc, char **argv)
{
	for (int i = 1; i < argc; i++)
		if (strstr(test->name, argv[i]))
			return true;
	return argc <= 1;
}

void test_run_all(int argc, char **argv)
{
	unsigned int chosen = 0;

	for (unsigned int i = 0; i < test_count; i++)
		if (is_chosen(&tests[i], argc, argv))
			tests[chosen++] = tests[i];
	test_count = chosen;
	ksft_print_header();
	if (!test_count)
		ksft_exit_fail_msg("no case has such a name\n");
	test_add(unmount_all, NULL, KNOBS_ON, "no reference keeps a file system busy");
	ksft_set_plan(test_count);

	skip_reason = shared_memory(REASON_SIZE);
	restore_knobs_at_exit();
	for (unsigned int i = 0; i < test_count; i++)
		run_test(&tests[i]);
	ksft_finished();
}
