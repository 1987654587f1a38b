// SPDX-License-Identifier: GPL-2.0
/*
 * Usage: unwind_stress [SECONDS]
 *
 * Workers sample their own stacks through a library, which they keep replacing with a version that
 * has the same build ID and code offsets, and other rules. During the samples a second thread
 * unmaps, evicts and writes that library, and opens and closes others. One more worker's library
 * is on storage that stalls or fails. A stack may stop early, but every frame must be one that
 * backtrace() gave.
 */
#include <dlfcn.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "lib/events.h"
#include "lib/files.h"
#include "lib/kernel.h"
#include "lib/mounts.h"
#include "library.h"

#define DEFAULT_SECONDS 300
#define SAMPLES_PER_VISIT 8
#define SAMPLES_PER_OUTAGE 40

static const struct worker {
	/* NULL for storage that stalls or fails. */
	const char *file_system;
	enum unwind_context context;
} workers[] = {
	{ "ext4", AT_TIMER }, { "tmpfs", AT_IRQS_OFF }, { "ext4", AT_NMI }, { "ext4", AT_SWITCH },
	{ NULL, AT_TIMER },
};

enum change { UNMAP, EVICT, WRITE, DLCLOSE, NR_CHANGES };

static struct {
	bool stop;
	unsigned long stacks[ARRAY_SIZE(workers)], whole[ARRAY_SIZE(workers)];
	unsigned long changes[NR_CHANGES], rewrites, stalls, failures;
} *shared;

/* Held by the sampled thread, except while it has no need of the library's code. */
static pthread_mutex_t library_lock = PTHREAD_MUTEX_INITIALIZER;
static char *code_page;
static off_t code_offset;
static int worker_number;

static void count(unsigned long *counter)
{
	__atomic_fetch_add(counter, 1, __ATOMIC_RELAXED);
}

static void change_library(enum change change)
{
	int fd = TRY(open("library", change == WRITE ? O_RDWR : O_RDONLY));
	const int flags = MAP_PRIVATE | MAP_FIXED;
	char page[256];
	struct dl_find_object library;

	if (change == UNMAP) {
		CHECK(mmap(code_page, PAGE, PROT_NONE, flags | MAP_ANONYMOUS, -1, 0) == code_page);
		sched_yield();
		CHECK(mmap(code_page, PAGE, PROT_READ | PROT_EXEC, flags, fd, code_offset) ==
		      code_page);
	} else if (change == EVICT) {
		TRY(_dl_find_object(code_page, &library));
		fdatasync(fd);
		madvise(library.dlfo_map_start, library.dlfo_map_end - library.dlfo_map_start,
			MADV_PAGEOUT);
		posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
	} else {
		write_at(fd, page, TRY(read(fd, page, sizeof(page))), 0);
	}
	close(fd);
}

static void *keep_changing(void *unused)
{
	while (!LOAD(shared->stop)) {
		enum change change = random() % NR_CHANGES;

		if (change == DLCLOSE) {
			void *other = dlopen("./other", RTLD_NOW);

			CHECK(other && !dlclose(other));
		} else {
			pthread_mutex_lock(&library_lock);
			if (code_page)
				change_library(change);
			pthread_mutex_unlock(&library_lock);
		}
		count(&shared->changes[change]);
		usleep(1 << random() % 13);
	}
	return NULL;
}

/* A stack may have only one frame between capture() and the hop. */
static __always_inline void check_stacks(int samples)
{
	for (int i = 0; i < samples; i++) {
		capture();
		if (result->end == END_WHOLE) {
			expect_all(&result->kfunc);
			count(&shared->whole[worker_number]);
		}
		expect_start(&result->kfunc);
		if (request->methods & BY_HELPER)
			expect_start(&result->helper);
		count(&shared->stacks[worker_number]);
	}
}

static void sample(void)
{
	pthread_mutex_unlock(&library_lock);
	check_stacks(SAMPLES_PER_VISIT);
	pthread_mutex_lock(&library_lock);
}

static off_t file_offset_of(void *address)
{
	unsigned long start, end, offset;
	FILE *maps = fopen("/proc/self/maps", "re");

	do
		CHECK(fscanf(maps, "%lx-%lx %*s %lx%*[^\n]", &start, &end, &offset) == 3);
	while ((uintptr_t)address >= end);
	fclose(maps);
	return offset + (uintptr_t)address - start;
}

static __noreturn void work(const struct worker *worker)
{
	char *small = unwind_fixture("hop.so"), *large = unwind_fixture("hop-larger.so");
	pthread_t changer;

	srandom(worker_number + 1);
	fs_enter(worker->file_system);
	copy_file(small, "other");
	sampler_load(CONTEXT(worker->context));
	sampler_watch(worker->context, getpid());
	request->methods = BY_KFUNC | BY_HELPER | WITH_IDS;
	pthread_mutex_lock(&library_lock);
	changer = start_thread(keep_changing, NULL);
	while (!LOAD(shared->stop)) {
		void *library;
		hop_t *hop;

		copy_file(random() % 2 ? small : large, "library");
		library = dlopen("./library", RTLD_NOW);
		CHECK(library);
		hop = dlsym(library, "hop");
		code_page = (char *)((uintptr_t)hop & -PAGE);
		code_offset = code_offset ?: file_offset_of(code_page);
		visit(hop, NULL, sample);
		CHECK(!dlclose(library));
		code_page = NULL;
		count(&shared->rewrites);
	}
	pthread_mutex_unlock(&library_lock);
	pthread_join(changer, NULL);
	_exit(0);
}

static struct library served;
static hop_t *served_hop;

static void drop_pages(const char *path)
{
	int fd = TRY(open(path, O_RDONLY));

	posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
	close(fd);
}

/* If a sample made this task wait for a read, the stall would never end. */
static void sample_in_outage(void)
{
	const bool stalls = random() % 2;

	unmap_pages(served_hop);
	drop_pages(served.path);
	if (served.image)
		drop_pages(served.image);
	STORE(served.server->reads_begun, false);
	STORE(served.server->reads, stalls ? READS_STALL : READS_FAIL);
	check_stacks(SAMPLES_PER_OUTAGE);
	if (LOAD(served.server->reads_begun))
		count(stalls ? &shared->stalls : &shared->failures);
	STORE(served.server->reads, READS_WORK);
	check_stacks(1 + random() % SAMPLES_PER_OUTAGE);
}

/* The unmount meets reads that are still under way. */
static void go_through_outage(const struct worker *worker, const char *type)
{
	void *library;

	fs_enter("tmpfs");
	served = place_library(type);
	library = dlopen(served.path, RTLD_NOW);
	CHECK(library);
	served_hop = dlsym(library, "hop");
	sampler_watch(worker->context, getpid());
	visit(served_hop, NULL, sample_in_outage);
	CHECK(!dlclose(library));
	if (served.image)
		TRY(umount("mounted"));
}

static __noreturn void work_through_outages(const struct worker *worker)
{
	static const char *const types[] = { "fuse", "ext4 on fuse", "fuse", "squashfs on fuse" };

	sampler_load(CONTEXT(worker->context));
	for (unsigned int round = 0; !LOAD(shared->stop); round++) {
		pid_t child = spawn();

		if (!child) {
			srandom(round + 1);
			go_through_outage(worker, types[round % ARRAY_SIZE(types)]);
			_exit(0);
		}
		wait_for_success(child);
	}
	_exit(0);
}

/* Goes on until the workers have ended, since one of them waits for NMIs. */
static bool disturb(long seconds)
{
	const double start = now();
	size_t running = ARRAY_SIZE(workers);
	bool passed = true;
	int status;

	for (unsigned long round = 0; running; round++) {
		pin_to_cpu(round % 2);
		send_nmi();
		usleep(50000);
		if (round % 20 == 0)
			drop_all_caches();
		if (waitpid(-1, &status, WNOHANG) > 0) {
			running--;
			passed &= !status;
		}
		if (now() - start > seconds || !passed)
			STORE(shared->stop, true);
		keep_waiting(start + seconds, "the workers have ended");
	}
	return passed;
}

int main(int argc, char **argv)
{
	const long seconds = argc > 1 ? parse_count(argv[1], "SECONDS") : DEFAULT_SECONDS;
	bool passed, active;

	if (!has_unwinder()) {
		printf("1..0 # SKIP CONFIG_UNWIND_USER_EH_FRAME is off\n");
		return 0;
	}
	ksft_print_header();
	ksft_set_plan(3);
	scratch_init();
	fs_mount("ext4");
	fs_mount("tmpfs");
	restore_unwinding_at_exit();
	set_unwinding(true);
	stats_mark();
	shared = shared_memory(sizeof(*shared));
	for (; worker_number < ARRAY_SIZE(workers); worker_number++) {
		const struct worker *worker = &workers[worker_number];

		if (!spawn())
			(worker->file_system ? work : work_through_outages)(worker);
	}
	passed = disturb(seconds);

	active = shared->rewrites && shared->stalls && shared->failures;
	for (size_t i = 0; i < ARRAY_SIZE(workers); i++) {
		ksft_print_msg("from %s: %lu stacks, %lu whole\n",
			       unwind_context_names[workers[i].context], shared->stacks[i],
			       shared->whole[i]);
		active &= shared->whole[i] > 0;
	}
	ksft_print_msg("%lu rewrites, %lu unmaps, %lu evictions, %lu writes, %lu other closes\n",
		       shared->rewrites, shared->changes[UNMAP], shared->changes[EVICT],
		       shared->changes[WRITE], shared->changes[DLCLOSE]);
	ksft_print_msg("reads stalled %lu times, and failed %lu times\n", shared->stalls,
		       shared->failures);
	print_growth();
	ksft_test_result(passed, "no unwound frame is wrong\n");
	ksft_test_result(active, "every context gave whole stacks, and reads stalled and failed\n");
	WAIT_FOR(stat_now("*slots_busy") == 0);
	fs_unmount_all();
	ksft_test_result_pass("no slot is left busy, and no reference to a file\n");
	ksft_finished();
}
