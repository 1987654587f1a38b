// SPDX-License-Identifier: GPL-2.0
/*
 * Usage: unwind_compare [SAMPLES [PROGRAM]...]
 *
 * Stops real programs at random instructions, and compares the stack that the kernel took as each
 * stopped with the one that elfutils finds. Each runs twice: as it is, and after the page cache
 * has been dropped. elfutils reads copies of the files, so it brings no table into memory.
 */
#include <elfutils/libdwfl.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <time.h>

#include "lib/files.h"
#include "lib/kernel.h"
#include "lib/mounts.h"
#include "programs.h"
#include "sampler.h"

#define DEFAULT_SAMPLES 300
#define INTERVAL_US 6000
/* An emulator takes interrupts only between basic blocks. */
#define EXTRA_STEPS 8
#define DIFFERENCES_SHOWN 4

enum verdict {
	SAME,
	/* The kernel stopped early, because the tables were not in memory or otherwise. */
	UNREAD,
	SHORTER,
	/* elfutils stopped early, and the kernel says that it reached the end. */
	LONGER,
	FALSE_FRAME,
	NR_VERDICTS
};

struct tally {
	unsigned int verdicts[NR_VERDICTS], samples, frames;
};

static int find_copy(Dwfl_Module *module, void **data, const char *name, Dwarf_Addr base,
		     char **file_name, Elf **elf)
{
	char *copy;

	if (name[0] != '/')
		return dwfl_linux_proc_find_elf(module, data, name, base, file_name, elf);
	copy = text("copy-of-%s", strrchr(name, '/') + 1);
	if (access(copy, F_OK))
		copy_file(name, copy);
	*file_name = copy;
	return open(copy, O_RDONLY | O_CLOEXEC);
}

static int find_nothing(Dwfl_Module *module, void **data, const char *name, Dwarf_Addr base,
			const char *file_name, const char *link, GElf_Word crc, char **found)
{
	return -1;
}

static int add_frame(Dwfl_Frame *frame, void *stack)
{
	Dwarf_Addr pc;

	if (depth_of(stack) == UNWIND_FRAMES || !dwfl_frame_pc(frame, &pc, NULL))
		return DWARF_CB_ABORT;
	push_address(stack, pc);
	return DWARF_CB_OK;
}

static struct addresses unwind_by_elfutils(Dwfl *session, pid_t child)
{
	struct addresses stack = {};

	dwfl_report_begin(session);
	CHECK(!dwfl_linux_proc_report(session, child) && !dwfl_report_end(session, NULL, NULL));
	if (dwfl_pid(session) < 0)
		CHECK(!dwfl_linux_proc_attach(session, child, true));
	dwfl_getthread_frames(session, child, add_frame, &stack);
	return stack;
}

static void wait_for_stop(pid_t child)
{
	int status;

	TRY(waitpid(child, &status, 0));
	if (!WIFSTOPPED(status))
		fail("the program ended, with wait status %#x", status);
	/* Any request waits until the child has left its CPU. */
	TRY(ptrace(PTRACE_GETEVENTMSG, child, NULL, &(unsigned long){ 0 }));
}

static double user_seconds(pid_t child)
{
	/* The kernel's MAKE_PROCESS_CPUCLOCK(child, CPUCLOCK_VIRT). */
	const clockid_t clock = ~(unsigned int)child << 3 | 1;
	struct timespec time;

	TRY(clock_gettime(clock, &time));
	return time.tv_sec + time.tv_nsec / 1e9;
}

/* Waits by the child's user time, or most stops would be in the page faults of its start. */
static void stop_at_random(pid_t child)
{
	const double due = user_seconds(child) + INTERVAL_US / 1e6;

	UNTIL(user_seconds(child) >= due)
		usleep(random() % INTERVAL_US);
	TRY(ptrace(PTRACE_INTERRUPT, child, NULL, NULL));
	wait_for_stop(child);
	for (int steps = random() % EXTRA_STEPS; steps; steps--) {
		TRY(ptrace(PTRACE_SINGLESTEP, child, NULL, NULL));
		wait_for_stop(child);
	}
}

static enum verdict judge(const struct addresses *theirs)
{
	const struct addresses *ours = &result->kfunc;

	if (is_prefix(ours, theirs) && ours->bytes == theirs->bytes)
		return SAME;
	if (is_prefix(ours, theirs))
		return result->end == END_NOT_RESIDENT ? UNREAD : SHORTER;
	return is_prefix(theirs, ours) && result->end == END_WHOLE ? LONGER : FALSE_FRAME;
}

static void print_tally(const char *name, const struct tally *tally)
{
	const unsigned int *count = tally->verdicts;

	printf("# %-14s %5u stacks, %4.1f frames: %6.2f%% equal; ", name, tally->samples,
	       (double)tally->frames / tally->samples, 100.0 * count[SAME] / tally->samples);
	printf("%u unread, %u shorter, %u longer, %u false\n", count[UNREAD], count[SHORTER],
	       count[LONGER], count[FALSE_FRAME]);
}

static void compare(const struct real_program *program, long samples, struct tally *total)
{
	static const Dwfl_Callbacks callbacks = { find_copy, find_nothing };
	pid_t child = TRY(start_real_program(program));
	Dwfl *session = dwfl_begin(&callbacks);
	struct tally tally = {};
	int shown = 0;

	TRY(ptrace(PTRACE_SEIZE, child, NULL, NULL));
	request->tid = child;
	for (; tally.samples < samples; tally.samples++, total->samples++) {
		struct addresses theirs;
		enum verdict verdict;

		stop_at_random(child);
		/* Only this last stop is unwound, so that no other has asked for the tables. */
		STORE(request->stacks_left, UINT32_MAX);
		TRY(ptrace(PTRACE_SINGLESTEP, child, NULL, NULL));
		wait_for_stop(child);
		theirs = unwind_by_elfutils(session, child);
		STORE(request->stacks_left, 0);

		verdict = judge(&theirs);
		if (verdict > UNREAD && shown++ < DIFFERENCES_SHOWN) {
			print_stack(text("kernel, end %d", result->end), &result->kfunc, child);
			print_stack("elfutils     ", &theirs, child);
		}
		tally.verdicts[verdict]++;
		total->verdicts[verdict]++;
		tally.frames += depth_of(&theirs);
		total->frames += depth_of(&theirs);
		TRY(ptrace(PTRACE_CONT, child, NULL, NULL));
	}
	stop_child(child);
	dwfl_end(session);
	print_tally(program->name, &tally);
}

static bool is_chosen(const struct real_program *program, int argc, char **argv)
{
	for (int i = 2; i < argc; i++)
		if (!strcmp(argv[i], program->name))
			return true;
	return argc <= 2;
}

int main(int argc, char **argv)
{
	const long samples = argc > 1 ? parse_count(argv[1], "SAMPLES") : DEFAULT_SAMPLES;

	ksft_print_header();
	if (!has_unwinder())
		ksft_exit_fail_msg("CONFIG_UNWIND_USER_EH_FRAME is off\n");
	ksft_set_plan(4);
	scratch_init();
	sampler_load(CONTEXT(AT_SWITCH));
	sampler_watch(AT_SWITCH, -1);
	for (int cold = 0; cold < 2; cold++) {
		const char *name = cold ? "unread" : "warm";
		const double wanted = cold ? 0.90 : 0.99;
		struct tally total = {};

		stats_mark();
		for (const struct real_program *one = real_programs; one->name; one++) {
			if (!is_chosen(one, argc, argv))
				continue;
			if (cold)
				drop_all_caches();
			compare(one, samples, &total);
		}
		CHECK(total.samples);
		print_tally(name, &total);
		print_growth();
		ksft_test_result(total.verdicts[SAME] >= wanted * total.samples,
				 "%s: %.0f%% of stacks are equal\n", name, 100 * wanted);
		ksft_test_result(total.verdicts[FALSE_FRAME] < 0.005 * total.samples,
				 "%s: under 0.5%% have a false frame\n", name);
	}
	ksft_finished();
}
