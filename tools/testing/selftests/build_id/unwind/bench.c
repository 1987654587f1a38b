// SPDX-License-Identifier: GPL-2.0
/*
 * The section `unwind` of bench/bench, in its format. The BPF program reads the clock around each
 * call. On a kernel without the unwinder, only the frame-pointer walk is measured.
 */
#include <bpf/bpf.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "lib/chain.h"
#include "lib/files.h"
#include "lib/kernel.h"
#include "lib/mounts.h"
#include "programs.h"
#include "visit.h"
#include "iter_stack.skel.h"

#define REPEATS 9
#define REAL_SAMPLES 500
#define SHALLOW 10
#define DEEP 110
#define PROGRAMS_IN_HANDLER 5
#define THREADS 500
#define MAPPED_PROGRAM "/usr/bin/python3"

static void report(const char *row, const char *column, double value)
{
	printf("unwind\t%s\t%s\t%.3f\n", row, column, value);
	fflush(stdout);
}

static __u64 least;

static void keep_least(const struct addresses *stack)
{
	if (stack->nanoseconds < least)
		least = stack->nanoseconds;
}

static double walk_cost(unsigned int depth)
{
	struct chain chain = {};

	while (chain.length < depth - 1)
		chain_push(&chain, walk_cost);
	least = UINT64_MAX;
	for (int i = 0; i < REPEATS; i++) {
		STORE(request->stacks_left, 1);
		chain_syscall(&chain, SYS_getppid);
		CHECK_EQUAL(depth_of(&result->helper), depth);
		keep_least(&result->helper);
	}
	return least;
}

static void frame_pointer_walk(void)
{
	static const unsigned int depths[] = { 2, 16, 127 };

	request->methods = BY_HELPER;
	for (size_t i = 0; i < ARRAY_SIZE(depths); i++)
		report(text("sysctl 0: %u deep", depths[i]), "stack", walk_cost(depths[i]));
	request->methods = BY_KFUNC;
}

static void capture_repeatedly(void)
{
	least = UINT64_MAX;
	for (int i = 0; i < REPEATS; i++) {
		capture();
		expect_whole();
		keep_least(&result->kfunc);
		/* A file's rules are cached only once the background reader has seen it. */
		wait_for_idle_slots();
	}
}

static void remembered_frame(const char *row, const char *function)
{
	char *path = unwind_fixture("deep.so");
	int *depth = load_symbol(path, "depth");
	double shallow;

	read_all_tables();
	*depth = SHALLOW;
	visit(load_symbol(path, function), NULL, capture_repeatedly);
	shallow = least;
	*depth = DEEP;
	visit(load_symbol(path, function), NULL, capture_repeatedly);
	report(text("remembered: %s", row), "frame", (least - shallow) / (DEEP - SHALLOW));
	report(text("remembered: %s", row), "stack", least);
}

static bool has_ended(pid_t child)
{
	siginfo_t info = {};

	TRY(waitid(P_PID, child, &info, WEXITED | WNOHANG | WNOWAIT));
	return info.si_pid;
}

static void real_program(const struct real_program *program, const char *how)
{
	char *row = text("real: %s%s", program->name, how);
	pid_t child = start_real_program(program);
	long misses = stat_now("unwind_rule_misses");

	if (child < 0)
		return;
	sampler_watch(AT_TIMER, child);
	STORE(request->stacks_left, REAL_SAMPLES);
	UNTIL(!LOAD(request->stacks_left) || has_ended(child))
		usleep(50000);
	stop_child(child);
	if (LOAD(request->stacks_left)) {
		fprintf(stderr, "%s ended too soon, and is left out\n", program->name);
		return;
	}
	misses = stat_now("unwind_rule_misses") - misses;
	report(row, "frame", (double)totals->nanoseconds / totals->frames);
	report(row, "stack", (double)totals->nanoseconds / totals->stacks);
	report(row, "depth", (double)totals->frames / totals->stacks);
	report(row, "misses", 100.0 * misses / totals->frames);
	report(row, "whole", 100.0 * totals->whole / totals->stacks);
}

static void all_real_programs(void)
{
	const struct real_program *const lists[] = { real_programs, static_programs, compilers };

	for (size_t i = 0; i < ARRAY_SIZE(lists); i++)
		for (const struct real_program *program = lists[i]; program->name; program++)
			real_program(program, "");

	TRY(setenv("LD_PRELOAD", unwind_fixture("in_handler.so"), true));
	for (int i = 0; i < PROGRAMS_IN_HANDLER; i++)
		real_program(&real_programs[i], " in a signal handler");
	TRY(unsetenv("LD_PRELOAD"));
}

static void *sleep_for_ever(void *count)
{
	__atomic_add_fetch((int *)count, 1, __ATOMIC_RELEASE);
	for (;;)
		pause();
}

static void sleeping_threads(void)
{
	union bpf_iter_link_info process = {};
	struct bpf_iter_attach_opts options = { sizeof(options), &process, sizeof(process) };
	struct iter_stack *iterator = iter_stack__open_and_load();
	int *count = shared_memory(sizeof(*count));
	struct unwind_totals *sums;
	struct bpf_link *link;

	CHECK(iterator);
	sums = &iterator->bss->totals;
	process.task.pid = spawn();
	if (!process.task.pid) {
		for (int i = 1; i < THREADS; i++)
			start_thread(sleep_for_ever, count);
		sleep_for_ever(count);
	}
	WAIT_FOR(LOAD(*count) == THREADS);
	link = bpf_program__attach_iter(iterator->progs.timed, &options);
	CHECK(link);
	/* The first pass may have to wait for tables. */
	for (int pass = 0; pass < 2; pass++) {
		*sums = (struct unwind_totals){};
		CHECK_EQUAL(read(TRY(bpf_iter_create(bpf_link__fd(link))), &(char){}, 1), 0);
	}
	stop_child(process.task.pid);

	CHECK_EQUAL(sums->whole, THREADS);
	report("threads", "stack", (double)sums->nanoseconds / THREADS);
	report("threads", "depth", (double)sums->frames / THREADS);
}

static void crafted_files(void)
{
	static const char *const functions[] = {
		"short_fdes", "restores", "offsets", "rare_instructions", "signed_offsets",
		"remembered_states", "slow_rules", "expressions",
	};

	copy_file(unwind_fixture("worst.so"), "worst.so");
	for (size_t i = 0; i < ARRAY_SIZE(functions); i++) {
		char *row = text("crafted: %s", functions[i]);
		hop_t *hop = load_symbol("./worst.so", functions[i]);

		hop(capture);
		report(row, "stack", result->kfunc.nanoseconds);
		report(row, "depth", depth_of(&result->kfunc));
	}
}

/* Not the clock on the wall, which also counts the background reader. */
static double thread_nanoseconds(void)
{
	struct timespec time;

	TRY(clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time));
	return time.tv_sec * 1e9 + time.tv_nsec;
}

static double mmap_cost(int fd)
{
	/* The least so far, since an interrupt can lengthen any one reading. */
	static double clock_cost = 1e18;
	const double start = thread_nanoseconds(), before = thread_nanoseconds();
	char *map = map_fd(fd, 0, PAGE);
	const double after = thread_nanoseconds();

	TRY(munmap(map, PAGE));
	wait_for_idle_slots();
	clock_cost = before - start < clock_cost ? before - start : clock_cost;
	return after - before - clock_cost;
}

static void executable_mmap(const char *column)
{
	double cold = 1e18, warm = 1e18;

	if (access("mapped.img", F_OK)) {
		TRY(mkdir("mapped", 0755));
		copy_file(MAPPED_PROGRAM, "mapped/program");
		run("mksquashfs", "mapped", "mapped.img", "-Xcompression-level", "1", NULL);
	}
	for (int i = 0; i < 3; i++) {
		double cost;
		int fd;

		mount_image("mapped.img", "squashfs", "mapped", MS_RDONLY);
		fd = TRY(open("mapped/program", O_RDONLY));
		cost = mmap_cost(fd);
		cold = cost < cold ? cost : cold;
		TRY(read(fd, &(char){}, 1));
		for (int j = 0; j < REPEATS; j++) {
			cost = mmap_cost(fd);
			warm = cost < warm ? cost : warm;
		}
		close(fd);
		TRY(umount("mapped"));
	}
	report("mmap: in memory", column, warm);
	report("mmap: on squashfs, not in memory", column, cold);
}

int main(void)
{
	const bool unwinds = has_unwinder();

	if (unwinds) {
		restore_unwinding_at_exit();
		set_unwinding(true);
		executable_mmap("sysctl");
		set_unwinding(false);
		executable_mmap("off");
	}
	sampler_load(CONTEXT(AT_RAW_TRACEPOINT) | CONTEXT(AT_TIMER));
	if (unwinds)
		executable_mmap("profiled");
	sampler_watch(AT_RAW_TRACEPOINT, getpid());
	frame_pointer_walk();
	if (!unwinds)
		return 0;
	remembered_frame("no saved register", "saves_none");
	remembered_frame("frame pointer", "allocates");
	remembered_frame("6 saved registers", "saves_six");
	crafted_files();
	all_real_programs();
	sleeping_threads();
	report("memory", "bytes", stat_now("unwind_bytes_per_cpu"));
	return 0;
}
