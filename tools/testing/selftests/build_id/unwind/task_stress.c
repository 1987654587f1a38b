// SPDX-License-Identifier: GPL-2.0
/*
 * Usage: unwind_task_stress [SECONDS]
 *
 * Reads the stacks of threads that keep waking, exiting, changing their mappings and calling
 * execve(). Each thread goes down one of a few paths at random. The paths differ in depth and in
 * the size of their frames, so a walk that mixes two moments matches none that backtrace() gave.
 */
#include <dirent.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "lib/files.h"
#include "lib/kernel.h"
#include "lib/mounts.h"
#include "task_stack.h"
#include "task_stress.h"
#include "visit.h"

#define DEFAULT_SECONDS 120
#define PROCESSES 2
#define THREADS 3
#define TRIPS_PER_THREAD 300
#define THREADS_PER_EXEC 20

/* If set, the end of a path stores its callers there. */
static struct addresses *recording;

static void change_mappings(void)
{
	void *code = (void *)((uintptr_t)__start_path_code & -PAGE);

	TRY(mprotect(code, PAGE, PROT_READ | PROT_WRITE | PROT_EXEC));
	change_address_space();
	TRY(mprotect(code, PAGE, PROT_READ | PROT_EXEC));
}

[[gnu::noinline]] static void end_of_path(unsigned int choice)
{
	if (recording)
		list_callers(recording++);
	else if (choice % 32 == 0)
		change_mappings();
	else if (choice % 4 == 1)
		sched_yield();
	else if (choice % 4 == 2)
		for (unsigned int i = choice % 20000; i; i--)
			asm volatile("");
	else
		usleep(1 << choice / 4 % 11);
	asm volatile("" ::: "memory");
}

#define DEFINE_PATH(number, words) \
[[gnu::noinline, gnu::section(PATH_SECTION)]] \
	static void path_##number(int depth, unsigned int choice) \
	{ \
		long locals[words] = {}; \
		if (depth < (number)) \
			path_##number(depth + 1, choice); \
		else \
			end_of_path(choice); \
		asm volatile("" :: "m"(locals)); \
	}

DEFINE_PATH(1, 4)
DEFINE_PATH(2, 7)
DEFINE_PATH(5, 16)
DEFINE_PATH(9, 28)

static void (*const paths[])(int, unsigned int) = { path_1, path_2, path_5, path_9 };
static struct addresses truths[ARRAY_SIZE(paths)];

[[gnu::section(PATH_SECTION)]] static void *take_paths(void *seed)
{
	unsigned int state = (uintptr_t)seed;

	for (unsigned int i = 0; i < (recording ? ARRAY_SIZE(paths) : TRIPS_PER_THREAD); i++) {
		state = state * 1664525 + 1013904223;
		paths[(recording ? i : state >> 28) % ARRAY_SIZE(paths)](0, state >> 8);
	}
	return NULL;
}

static __noreturn void exec_target(void)
{
	execl("./target", "target", "--target", NULL);
	fail("cannot run the target: %m");
}

static __noreturn void be_target(void)
{
	pthread_t threads[THREADS];

	for (uintptr_t i = 0; i < THREADS_PER_EXEC; i++) {
		if (i >= THREADS)
			pthread_join(threads[i % THREADS], NULL);
		threads[i % THREADS] = start_thread(take_paths, (void *)i);
	}
	exec_target();
}

static bool is_on_path(__u64 address)
{
	return address >= (uintptr_t)__start_path_code && address < (uintptr_t)__stop_path_code;
}

/* The program is not PIE, but each execve() puts libc on other pages. */
static bool is_same_place(__u64 address, __u64 truth)
{
	return is_on_path(truth) ? address == truth : address % PAGE == truth % PAGE;
}

/* Whether the frames from @first on are those of @truth from @start on. */
static bool follows(const struct task_stack *stack, unsigned int first,
		    const struct addresses *truth, unsigned int start)
{
	const unsigned int count = depth_of(&stack->addresses) - first;

	if (start + count > depth_of(truth) ||
	    (ends_as(stack, "whole") && start + count != depth_of(truth)))
		return false;
	for (unsigned int i = 0; i < count; i++)
		if (!is_same_place(stack->addresses.at[first + i], truth->at[start + i]))
			return false;
	return true;
}

/* @first is the innermost frame on a path. Only the frame that was interrupted can be midway. */
static bool is_true(const struct task_stack *stack, unsigned int first)
{
	if (!ends_as(stack, "whole") && !ends_as(stack, "busy"))
		return false;
	for (size_t i = 0; i < ARRAY_SIZE(truths); i++) {
		if (first && follows(stack, first, &truths[i], 0))
			return true;
		for (unsigned int start = 1; !first && start < depth_of(&truths[i]); start++)
			if (follows(stack, 1, &truths[i], start))
				return true;
	}
	return false;
}

static struct {
	unsigned long whole, partial, wrong, elsewhere, ran, exited, in_execve;
} counts;

static void check_thread(pid_t pid, pid_t tid)
{
	struct task_stack stack;
	const int error = task_stack_of(tid, &stack);
	unsigned int first = 0;

	if (error == -ENOENT || error == -ESRCH)
		return;
	CHECK_EQUAL(error, 0);
	counts.ran += ends_as(&stack, "ran");
	counts.exited += ends_as(&stack, "exited");
	counts.in_execve += ends_as(&stack, "in_execve");
	while (first < depth_of(&stack.addresses) && !is_on_path(stack.addresses.at[first]))
		first++;
	if (first == depth_of(&stack.addresses)) {
		counts.elsewhere += first > 0;
	} else if (!is_true(&stack, first)) {
		print_stack(text("wrong, and ends as %s", stack.end), &stack.addresses, pid);
		counts.wrong++;
	} else if (ends_as(&stack, "whole")) {
		counts.whole++;
	} else {
		counts.partial++;
	}
}

static void check_process(pid_t pid)
{
	char *path = text("/proc/%d/task", pid);
	DIR *threads = opendir(path);

	CHECK(!waitpid(pid, NULL, WNOHANG));
	for (struct dirent *entry; threads && (entry = readdir(threads));)
		if (entry->d_name[0] != '.')
			check_thread(pid, atoi(entry->d_name));
	if (threads)
		closedir(threads);
	free(path);
}

int main(int argc, char **argv)
{
	pid_t targets[PROCESSES];
	long seconds;

	if (argc > 1 && !strcmp(argv[1], "--target"))
		be_target();
	seconds = argc > 1 ? parse_count(argv[1], "SECONDS") : DEFAULT_SECONDS;
	if (!has_unwinder()) {
		printf("1..0 # SKIP CONFIG_UNWIND_USER_EH_FRAME is off\n");
		return 0;
	}
	ksft_print_header();
	ksft_set_plan(2);
	scratch_init();
	recording = truths;
	pthread_join(start_thread(take_paths, NULL), NULL);
	copy_file("/proc/self/exe", "target");
	TRY(chmod("target", 0755));
	for (int i = 0; i < PROCESSES; i++) {
		targets[i] = spawn();
		if (!targets[i])
			exec_target();
	}
	for (double end = now() + seconds; now() < end && counts.wrong < 10;)
		for (int i = 0; i < PROCESSES; i++)
			check_process(targets[i]);
	for (int i = 0; i < PROCESSES; i++)
		stop_child(targets[i]);
	wait_for_idle_slots();

	ksft_print_msg("on a path: %lu whole, %lu cut short, %lu wrong; elsewhere: %lu\n",
		       counts.whole, counts.partial, counts.wrong, counts.elsewhere);
	ksft_print_msg("no frames: %lu ran, %lu exited, %lu in execve\n", counts.ran,
		       counts.exited, counts.in_execve);
	ksft_test_result(!counts.wrong, "no stack of another task is wrong\n");
	ksft_test_result(counts.whole > 20 * (counts.partial + counts.ran), "most are whole\n");
	ksft_finished();
}
