// SPDX-License-Identifier: GPL-2.0
/* When the cache is filled, what it is good for, and when its entries go. */
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "lib/capture.h"
#include "lib/files.h"
#include "lib/fixture.h"
#include "lib/kernel.h"
#include "lib/mounts.h"
#include "lib/runner.h"

#define FAILSLAB "/sys/kernel/debug/failslab/"
#define ENTRY_SIZE_MAX 64
#define REQUEST_SLOTS 16

static void expect_source(const char *map, struct id id, const char *source)
{
	expect_valid(capture_address(map, HOW()), 0, id, PAGE);
	expect_growth(source, 1);
}

static char *map_evicted(const char *path, uint64_t seed)
{
	image_create(path, seed);
	evict(path);
	return map_file(path, PAGE, PAGE);
}

static void expect_miss(const char *map)
{
	expect_raw(capture_address(map, HOW()), 0);
	expect_growth("raw_not_resident", 1);
}

static void filled_at_executable_mmap(const void *unused)
{
	image_create("file", 1);
	CHECK(mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, TRY(open("file", O_RDONLY)), 0) !=
	      MAP_FAILED);
	CHECK_EQUAL(stat_growth("cache_fills_mmap"), 0);
	map_file("file", PAGE, PAGE);
	CHECK_EQUAL(stat_growth("cache_fills_mmap"), 1);
	map_file("file", PAGE, PAGE);
	CHECK_EQUAL(stat_growth("cache_fills_mmap"), 1);
	CHECK_EQUAL(stat_growth("cache_entries"), 1);
}

static void filled_at_exec(const void *unused)
{
	const struct fixture *program = fixture_load("workload-static");
	const struct stack *stack;
	pid_t pid;

	copy_file(program->path, "program");
	pid = workload_start("./program", PATIENCE_SECONDS);
	stack = capture_process(pid, HOW());
	stop_child(pid);
	CHECK(frame_has_id(stack, 0, program->id));
	CHECK(stat_growth("frames_cache") >= 4);
	CHECK_EQUAL(stat_growth("frames_page_cache"), 0);
}

static void expect_to_survive_eviction(const char *path, struct id id)
{
	char *map = map_file(path, PAGE, PAGE);

	evict(path);
	expect_source(map, id, "frames_cache");
	expect_id_at(map, id, PAGE);
	CHECK(!is_resident(path, 0));
}

static void survives_eviction(const void *type)
{
	const struct fixture *fixture = fixture_load("ld-lld");

	if (!fs_supported(type))
		skip("the kernel lacks this file system");
	fs_enter(type);
	copy_file(fixture->path, "file");
	expect_to_survive_eviction("file", fixture->id);
}

static void survives_eviction_read_only(const void *type)
{
	mounts_unshare();
	copy_file(fixture_path(text("%s.img", (const char *)type)), "image");
	TRY(mkdir("mount", 0755));
	mount_image("image", type, "mount", MS_RDONLY);
	/* Brings the header in. */
	copy_file("mount/ld-lld", "copy");
	expect_to_survive_eviction("mount/ld-lld", fixture_load("ld-lld")->id);
}

static void evicted_without_cache(const void *unused)
{
	char *map;

	fs_enter("ext4");
	map = image_map_new("file", 1);
	evict("file");
	expect_miss(map);
	expect_miss(map);
	CHECK(!is_resident("file", 0));
}

static void never_cached(const void *unused)
{
	fs_enter("ramfs");
	expect_source(image_map_new("file", 1), id_from_seed(1), "frames_page_cache");
	expect_source(map_fd(memfd_copy("file"), PAGE, PAGE), id_from_seed(1), "frames_page_cache");
}

static void remembers_no_id(const void *unused)
{
	char *map;

	fs_enter("ext4");
	copy_file(fixture_path("no-id"), "file");
	map = map_file("file", 0, PAGE);
	evict("file");
	expect_raw_at(map, "raw_no_id");
	CHECK(!is_resident("file", 0));
}

static void filled_in_background(const void *argument)
{
	const struct how *how = argument;
	char *map;

	fs_enter("ext4");
	map = map_evicted("file", 1);
	expect_raw(capture_address(map, *how), 0);
	expect_growth("raw_not_resident", 1);
	WAIT_FOR(!has_stats() || stat_growth("cache_fills_background") == 1);
	expect_source(map, id_from_seed(1), "frames_cache");
}

static void filled_by_sleepable_lookup(const void *unused)
{
	char *map;

	fs_enter("ext4");
	map = map_evicted("file", 1);
	expect_valid(capture_address(map, HOW(IN_SLEEPABLE)), 0, id_from_seed(1), PAGE);
	expect_growth("cache_fills_read", 1);
	evict("file");
	expect_source(map, id_from_seed(1), "frames_cache");
}

static bool all_resolve(const struct chain *chain)
{
	const struct stack *stack = capture_chain(chain, HOW());

	for (unsigned int i = 0; i < chain->length; i++) {
		if (!frame_is_valid(stack, i))
			return false;
		expect_valid(stack, i, id_from_seed(i), PAGE);
	}
	return true;
}

static void background_work_is_bounded(const void *unused)
{
	struct chain chain = {};

	fs_enter("ext4");
	for (unsigned int i = 0; i < 6 * REQUEST_SLOTS; i++)
		image_create(text("%u", i), i);
	TRY(syncfs(TRY(open(".", O_RDONLY))));
	for (unsigned int i = 0; i < 6 * REQUEST_SLOTS; i++) {
		evict(text("%u", i));
		chain_push(&chain, map_file(text("%u", i), PAGE, PAGE));
	}
	hold_at("mm_filemap_add_to_page_cache", ANY_WORKER);
	expect_all_raw(capture_chain(&chain, HOW()));
	WAIT_FOR(is_held() && stat_growth("cache_requests_dropped") > 0);
	hold_release();
	WAIT_FOR(all_resolve(&chain));
}

static void background_work_lets_exit(const void *unused)
{
	pid_t child;

	CHECK(has_cache());
	fs_enter("ext4");
	image_create("file", 1);
	evict("file");
	hold_at("mm_filemap_add_to_page_cache", ANY_WORKER);
	child = spawn();
	if (!child) {
		expect_miss(map_file("file", PAGE, PAGE));
		WAIT_FOR(is_held());
		_exit(0);
	}
	wait_for_success(child);
	hold_release();
	WAIT_FOR(stat_growth("cache_fills_background") == 1);
}

static void background_work_lets_unmount(const void *unused)
{
	char *directory, *maps[REQUEST_SLOTS];
	long entries = stat_now("cache_entries");

	fs_enter("ext4");
	directory = get_current_dir_name();
	for (unsigned int i = 0; i < REQUEST_SLOTS; i++)
		image_create(text("%u", i), i);
	for (int round = 0; round < 4; round++) {
		struct chain chain = {};

		fs_unmount("ext4");
		CHECK_EQUAL(stat_now("cache_entries"), entries);
		fs_mount("ext4");
		TRY(chdir(directory));
		for (unsigned int i = 0; i < REQUEST_SLOTS; i++) {
			maps[i] = map_file(text("%u", i), PAGE, PAGE);
			chain_push(&chain, maps[i]);
		}
		expect_all_raw(capture_chain(&chain, HOW()));
		for (unsigned int i = 0; i < REQUEST_SLOTS; i++)
			TRY(munmap(maps[i], PAGE));
	}
	fs_unmount("ext4");
}

static void widely_mapped_page(const void *unused)
{
	int fd;

	image_create("file", 1);
	fd = TRY(open("file", O_RDONLY));
	/* From 1,024 references on, a page looks as if it were pinned for DMA. */
	for (int i = 0; i < 1100; i++)
		CHECK(mmap(NULL, PAGE, PROT_READ, MAP_SHARED | MAP_POPULATE, fd, 0) != MAP_FAILED);
	map_fd(fd, PAGE, PAGE);
	CHECK_EQUAL(stat_growth("cache_fills_mmap"), 1);
}

static void sysctl_empties(const void *unused)
{
	char *map = image_map_new("file", 1);

	write_text(CACHE_KNOB, "0");
	CHECK_EQUAL(stat_now("cache_entries"), 0);
	CHECK_EQUAL(stat_now("cache_bytes"), 0);
	expect_source(map_file("file", PAGE, PAGE), id_from_seed(1), "frames_page_cache");
	CHECK_EQUAL(stat_now("cache_entries"), 0);

	image_create("file", 2);
	write_text(CACHE_KNOB, "1");
	map_file("file", PAGE, PAGE);
	expect_source(map, id_from_seed(2), "frames_cache");
}

static void failed_allocation(const void *unused)
{
	int fail_nth = TRY(open("/proc/self/fail-nth", O_WRONLY)), fd;
	char *map = MAP_FAILED;

	CHECK(has_cache());
	write_text(FAILSLAB "ignore-gfp-wait", "N");
	write_text(FAILSLAB "verbose", "0");
	/* Fails each of mmap's allocations in turn, until it is the entry's. */
	for (int nth = 1; nth < 100 && !stat_growth("cache_no_memory"); nth++) {
		char *digits = text("%d", nth);

		image_create(digits, 1);
		fd = TRY(open(digits, O_RDONLY));
		TRY(write(fail_nth, digits, strlen(digits)));
		map = mmap(NULL, PAGE, PROT_READ | PROT_EXEC, MAP_PRIVATE, fd, PAGE);
		TRY(write(fail_nth, "0", 1));
	}
	write_text(FAILSLAB "ignore-gfp-wait", "Y");
	write_text(FAILSLAB "verbose", "2");
	CHECK_EQUAL(stat_growth("cache_no_memory"), 1);
	CHECK(map != MAP_FAILED);
	expect_source(map, id_from_seed(1), "frames_page_cache");
}

static void entries_go_with_inodes(const void *unused)
{
	const int count = 100;

	fs_enter("ext4");
	stats_mark();
	for (int i = 0; i < count; i++)
		TRY(munmap(image_map_new(text("%d", i), i), PAGE));
	CHECK_EQUAL(stat_growth("cache_entries"), count);
	CHECK(stat_growth("cache_bytes") > 0);
	CHECK(stat_growth("cache_bytes") <= count * ENTRY_SIZE_MAX);

	TRY(unlink("0"));
	CHECK_EQUAL(stat_growth("cache_entries"), count - 1);
	UNTIL(stat_growth("cache_entries") <= 0) {
		TRY(syncfs(TRY(open(".", O_RDONLY))));
		drop_all_caches();
	}
	CHECK(stat_growth("cache_bytes") <= 0);
}

int main(int argc, char **argv)
{
	static const char *const writable[] = { "ext2", "ext4", "xfs", "btrfs" };
	static const char *const read_only[] = { "erofs", "squashfs" };

	scratch_init();
	capture_init();
	test_add(filled_at_executable_mmap, NULL, WITH_CACHE,
		 "the first executable mmap fills the cache");
	test_add(filled_at_exec, NULL, WITH_CACHE, "exec fills the cache");
	for (size_t i = 0; i < ARRAY_SIZE(writable); i++)
		test_add(survives_eviction, writable[i], WITH_CACHE,
			 "an ID survives the eviction of its header on %s", writable[i]);
	for (size_t i = 0; i < ARRAY_SIZE(read_only); i++)
		test_add(survives_eviction_read_only, read_only[i], WITH_CACHE,
			 "an ID survives the eviction of its header on %s", read_only[i]);
	test_add(evicted_without_cache, NULL, KNOBS_OFF, "an evicted header is raw_not_resident");
	test_add(never_cached, NULL, WITH_CACHE, "ramfs files and memfds are parsed each time");
	test_add(remembers_no_id, NULL, WITH_CACHE, "the cache remembers that a file has no ID");
	test_add(filled_in_background, &HOW(IN_SYSCALL), WITH_CACHE,
		 "a miss in a tracepoint is filled in the background");
	test_add(filled_in_background, &HOW(IN_RAW_TRACEPOINT), WITH_CACHE,
		 "a miss in the scheduler is filled in the background");
	test_add(filled_in_background, &HOW(IN_NMI), WITH_CACHE,
		 "a miss in an NMI is filled in the background");
	test_add(filled_by_sleepable_lookup, NULL, WITH_CACHE,
		 "a sleepable lookup fills the cache");
	test_add(background_work_is_bounded, NULL, WITH_CACHE,
		 "background work is bounded, and catches up");
	test_add(background_work_lets_exit, NULL, WITH_CACHE,
		 "background work does not block exit");
	test_add(background_work_lets_unmount, NULL, WITH_CACHE,
		 "background work does not make unmount fail");
	test_add(widely_mapped_page, NULL, WITH_CACHE, "a header mapped 1,100 times is cached");
	test_add(sysctl_empties, NULL, WITH_CACHE, "the sysctl empties the cache and stops it");
	test_add(failed_allocation, NULL, WITH_CACHE, "a failed allocation only means no entry");
	test_add(entries_go_with_inodes, NULL, WITH_CACHE,
		 "entries take at most 64 bytes, and go with their inodes");
	test_run_all(argc, argv);
}
