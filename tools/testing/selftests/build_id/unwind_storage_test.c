// SPDX-License-Identifier: GPL-2.0
/* Who reads unwind tables, when, and at whose cost: no task waits because it was sampled. */
#include <fcntl.h>
#include <signal.h>
#include <sys/fsuid.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "lib/events.h"
#include "lib/files.h"
#include "lib/kernel.h"
#include "unwind/cases.h"
#include "unwind/library.h"

#define SAMPLES 100

static struct library library;
static hop_t *hop;

static void start_profiler(void)
{
	sampler_load(CONTEXT(AT_TIMER));
	sampler_watch(AT_TIMER, getpid());
}

static void load_library(const char *type)
{
	library = place_library(type);
	hop = load_symbol(library.path, "hop");
	/* So that no page fault of the test's own counts as a wait. */
	TRY(mlockall(MCL_CURRENT));
	TRY(munlockall());
}

static long waits(void)
{
	struct rusage usage;

	TRY(getrusage(RUSAGE_THREAD, &usage));
	return usage.ru_nvcsw;
}

/* These two are inlined, since a stack may have only one frame between capture() and the hop. */
static __always_inline void capture_until_whole(void)
{
	const double end = now() + PATIENCE_SECONDS;

	do
		capture();
	while (result->end != END_WHOLE && now() < end && !usleep(1000));
	expect_whole();
}

static void break_storage(enum fuse_reads how)
{
	unmap_pages(hop);
	evict_tables(&library);
	STORE(library.server->reads_begun, 0);
	STORE(library.server->reads, how);
}

static __always_inline void sample_without_waiting(void)
{
	const double since = now();
	long before = waits();

	for (int i = 0; i < SAMPLES || !LOAD(library.server->reads_begun); i++) {
		keep_waiting(since, "a read has begun");
		capture();
		expect_start(&result->kfunc);
		CHECK_EQUAL(result->end, END_NOT_RESIDENT);
	}
	CHECK_EQUAL(waits(), before);
}

static void sample_while_stalled(void)
{
	break_storage(READS_STALL);
	sample_without_waiting();
	STORE(library.server->reads, READS_WORK);
	capture_until_whole();
}

static void stalled(const void *type)
{
	load_library(type);
	start_profiler();
	visit(hop, NULL, sample_while_stalled);
}

static void sample_while_failing(void)
{
	break_storage(READS_FAIL);
	stats_mark();
	sample_without_waiting();
	/* The pauses grow fourfold from 0.1 s, so more would take longer than a case may. */
	CHECK(stat_growth("unwind_readaheads") <= 12);
	STORE(library.server->reads, READS_WORK);
	capture_until_whole();
}

static void failing(const void *type)
{
	load_library(type);
	start_profiler();
	visit(hop, NULL, sample_while_failing);
}

static void sample_after_one_failure(void)
{
	const double since = now();
	long reads;

	break_storage(READS_FAIL);
	do {
		keep_waiting(since, "a read has begun");
		capture();
		wait_for_idle_slots();
	} while (!LOAD(library.server->reads_begun));
	STORE(library.server->reads, READS_WORK);
	stats_mark();
	do {
		keep_waiting(since, "the stack is whole");
		/* Not after the whole stack, which can ask for other files. */
		reads = stat_growth("unwind_readaheads");
		capture();
		wait_for_idle_slots();
	} while (result->end != END_WHOLE);
	expect_whole();
	CHECK_EQUAL(reads, 1);
}

/* squashfs has a cache of blocks, which must not keep an error. */
static void failed_once(const void *type)
{
	/* Or the tables of the library's callers could add to the reads. */
	read_all_tables();
	load_library(type);
	start_profiler();
	visit(hop, NULL, sample_after_one_failure);
}

/* Returns a descriptor of a library whose tables cannot be read, with a profiler running. */
static int open_stalled_library(const char *type)
{
	int fd;

	library = place_library(type);
	evict_tables(&library);
	fd = TRY(open(library.path, O_RDONLY));
	start_profiler();
	STORE(library.server->reads, READS_STALL);
	return fd;
}

/* The child's request outlives it. Meanwhile another file system is served. */
static void mmap_while_stalled(const void *type)
{
	struct library other;
	pid_t child;
	int fd = open_stalled_library(type);

	child = spawn();
	if (!child) {
		for (;;)
			TRY(munmap(map_fd(fd, 0, PAGE), PAGE));
	}
	WAIT_FOR(LOAD(library.server->reads_stalled));
	map_fd(fd, 0, PAGE);
	stop_child(child);

	fs_enter("ext4");
	other = (struct library){ "other", library.tables };
	copy_file(unwind_fixture("hop-padded.so"), other.path);
	evict(other.path);
	map_file(other.path, 0, PAGE);
	WAIT_FOR(has_tables(&other));
	STORE(library.server->reads, READS_WORK);
}

/* The last task in a container unmounts its image as it exits. */
static void unmount_while_stalled(const void *type)
{
	int fd = open_stalled_library(type);

	TRY(munmap(map_fd(fd, 0, PAGE), PAGE));
	close(fd);
	WAIT_FOR(LOAD(library.server->reads_stalled));
	TRY(umount("mounted"));
	STORE(library.server->reads, READS_WORK);
	wait_for_idle_slots();
}

static void defer_while_stalled(void)
{
	struct perf_event_attr attr = timer_event(200);

	attr.sample_type = PERF_SAMPLE_CALLCHAIN;
	attr.exclude_callchain_kernel = 1;
	attr.defer_callchain = 1;
	attr.defer_output = 1;
	set_unwinding(true);
	break_storage(READS_STALL);
	stats_mark();
	TRY(perf_open(&attr, 0, -1));
	UNTIL(LOAD(library.server->reads_stalled))
		;
	/* Once the read is overdue, no callchain waits for it. */
	for (long before = -1; waits() != before;) {
		long stacks = stat_now("unwind_stacks");

		before = waits();
		UNTIL(stat_now("unwind_stacks") > stacks + 20)
			;
	}
	STORE(library.server->reads, READS_WORK);
}

static void deferred_and_stalled(const void *unused)
{
	if (!file_has_text("/proc/kallsyms", " unwind_deferred_request\n"))
		skip("this architecture defers no callchains");
	load_library("fuse");
	visit(hop, NULL, defer_while_stalled);
}

static void sample_beside_evictions(void)
{
	int fd = TRY(open(library.path, O_RDONLY));

	unmap_pages(hop);
	evict_tables(&library);
	capture_until_whole();
	/* A read is counted at its end, which can be after the first whole stack. */
	wait_for_idle_slots();
	stats_mark();
	for (int i = 0; i < SAMPLES; i++) {
		TRY(-posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED));
		capture();
		if (library.server)
			continue;
		expect_whole();
		CHECK(has_tables(&library));
	}
	CHECK(stat_growth("unwind_readaheads") <= (library.server ? 12 : 0));
}

static void evicted_in_a_loop(const void *type)
{
	load_library(type);
	start_profiler();
	visit(hop, NULL, sample_beside_evictions);
}

/* As between two runs of a short program. */
static void evicted_while_unmapped(const void *type)
{
	pid_t child;
	int fd;

	start_profiler();
	library = place_library(type);
	child = spawn();
	if (!child) {
		sampler_watch(AT_TIMER, getpid());
		hop = load_symbol(library.path, "hop");
		visit(hop, NULL, sample_beside_evictions);
		_exit(0);
	}
	wait_for_success(child);
	fd = TRY(open(library.path, O_RDONLY));
	TRY(seteuid(1234));
	TRY(-posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED));
	TRY(seteuid(0));
	CHECK(has_tables(&library));
	evict_tables(&library);
}

static void capture_after_eviction(void)
{
	wait_for_idle_slots();
	capture_until_whole();
	unmap_pages(hop);
	evict_tables(&library);
	capture();
	expect_whole();
	CHECK(!has_tables(&library));
}

static void rules_outlast_eviction(const void *unused)
{
	pin_to_cpu(0);
	start_profiler();
	load_library("ext4");
	visit(hop, NULL, capture_after_eviction);
}

static bool mmap_reads_tables(void)
{
	library = place_library("ext4");
	evict_tables(&library);
	map_file(library.path, 0, PAGE);
	wait_for_idle_slots();
	return has_tables(&library);
}

static void open_callchain_event(void)
{
	struct perf_event_attr attr = timer_event(1);

	attr.sample_type = PERF_SAMPLE_CALLCHAIN;
	attr.disabled = 1;
	TRY(perf_open(&attr, 0, -1));
}

static void only_while_profiled(const void *with_perf)
{
	pid_t child;

	set_unwinding(true);
	/* The last case's program is freed some time after its end. */
	WAIT_FOR(!mmap_reads_tables());
	child = spawn();
	if (!child) {
		if (with_perf) {
			open_callchain_event();
			set_unwinding(false);
			CHECK(!mmap_reads_tables());
			set_unwinding(true);
		} else {
			set_unwinding(false);
			start_profiler();
		}
		CHECK(mmap_reads_tables());
		stats_mark();
		map_file(library.path, 0, PAGE);
		wait_for_idle_slots();
		expect_growth("unwind_readaheads", 0);
		_exit(0);
	}
	wait_for_success(child);
	set_unwinding(true);
	WAIT_FOR(!mmap_reads_tables());
}

/* The inode number of the cgroup that the first page of the tables is charged to. */
static ino_t cgroup_of_tables(void)
{
	int pagemap = TRY(open("/proc/self/pagemap", O_RDONLY));
	int cgroups = TRY(open("/proc/kpagecgroup", O_RDONLY));
	char *page = map_file(library.path, library.tables & -PAGE, PAGE);
	__u64 entry, cgroup;

	(void)LOAD(*page);
	TRY(pread(pagemap, &entry, sizeof(entry), (uintptr_t)page / PAGE * sizeof(entry)));
	entry &= (1ULL << 55) - 1;
	TRY(pread(cgroups, &cgroup, sizeof(cgroup), entry * sizeof(cgroup)));
	return cgroup;
}

static void charged_to_the_task(const void *type)
{
	char *root = text("%s/cgroups", get_current_dir_name());
	char *group = text("%s/unwind-%d", root, getpid());
	struct stat status;
	pid_t child;

	if (access("/proc/kpagecgroup", F_OK))
		skip("CONFIG_MEMCG is off");
	mounts_unshare();
	TRY(mkdir(root, 0755));
	TRY(mount("none", root, "cgroup2", 0, NULL));
	write_text(text("%s/cgroup.subtree_control", root), "+memory");
	TRY(mkdir(group, 0755));
	TRY(stat(group, &status));

	library = place_library(type);
	evict_tables(&library);
	start_profiler();
	child = spawn();
	if (!child) {
		write_text(text("%s/cgroup.procs", group), "0");
		map_file(library.path, 0, PAGE);
		_exit(0);
	}
	wait_for_success(child);
	WAIT_FOR(has_tables(&library));
	CHECK_EQUAL(cgroup_of_tables(), status.st_ino);
	TRY(rmdir(group));
}

/* In a user namespace, FUSE refuses a worker's own credentials. */
static void read_as_the_opener(const void *unused)
{
	const uid_t opener = 1234;
	int fd;

	library = place_library("fuse");
	evict_tables(&library);
	start_profiler();
	TRY(chmod(".", 0755));
	setfsuid(opener);
	fd = TRY(open(library.path, O_RDONLY));
	setfsuid(0);
	map_fd(fd, 0, PAGE);
	WAIT_FOR(has_tables(&library));
	CHECK_EQUAL(LOAD(library.server->last_reader_uid), opener);
}

int main(int argc, char **argv)
{
	static const char *const served[] = { "fuse", "ext4 on fuse", "squashfs on fuse" };
	static const char *const evicted[] = { "ext4", "overlay", "fuse" };

	/* Each case starts its own profiler, so that there is none otherwise. */
	unwind_cases_init(0);
	for (size_t i = 0; i < ARRAY_SIZE(served); i++) {
		test_add(stalled, served[i], KNOBS_ON, "a sampled task runs on while %s stalls",
			 served[i]);
		test_add(failing, served[i], KNOBS_ON, "reads back off while %s fails", served[i]);
		test_add(mmap_while_stalled, served[i], KNOBS_ON,
			 "mmap(), SIGKILL and other storage work while %s stalls", served[i]);
	}
	test_add(failed_once, "squashfs on fuse", KNOBS_ON,
		 "one read is enough after squashfs has failed");
	test_add(unmount_while_stalled, "squashfs on fuse", KNOBS_ON,
		 "a read-only image is unmounted while it stalls");
	test_add(deferred_and_stalled, NULL, KNOBS_ON, "a deferred callchain stops waiting");
	for (size_t i = 0; i < ARRAY_SIZE(evicted); i++)
		test_add(evicted_in_a_loop, evicted[i], KNOBS_ON,
			 "a loop of POSIX_FADV_DONTNEED causes few reads, on %s", evicted[i]);
	for (size_t i = 0; i < 2; i++)
		test_add(evicted_while_unmapped, evicted[i], KNOBS_ON,
			 "only the owner evicts an unmapped file, on %s", evicted[i]);
	test_add(rules_outlast_eviction, NULL, KNOBS_ON, "rules outlast an eviction on ext4");
	test_add(only_while_profiled, NULL, KNOBS_ON, "mmap() reads only while BPF unwinds");
	test_add(only_while_profiled, "perf", KNOBS_ON, "mmap() reads only while perf unwinds");
	test_add(charged_to_the_task, "ext4", KNOBS_ON, "the task's cgroup pays, on ext4");
	test_add(charged_to_the_task, "fuse", KNOBS_ON, "the task's cgroup pays, on fuse");
	test_add(read_as_the_opener, NULL, KNOBS_ON, "fuse sees the user who opened the file");
	test_run_all(argc, argv);
}
