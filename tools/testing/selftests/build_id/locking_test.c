// SPDX-License-Identifier: GPL-2.0
/* The slot, mmap_lock and VMA locks: lookups that meet writers, and each other. */
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "lib/capture.h"
#include "lib/files.h"
#include "lib/fixture.h"
#include "lib/kernel.h"
#include "lib/mounts.h"
#include "lib/other.h"
#include "lib/runner.h"

/* Hangs if a lookup has left mmap_lock or the VMA locked. */
static void change_mappings(char *map)
{
	CHECK(mmap(map, PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == map);
}

static void two_lookups(const void *argument)
{
	const struct how *how = argument;
	const struct stack *stack;
	char *map;

	/* A memfd is not remembered, so the second lookup needs a lock too. */
	image_create("file", 1);
	map = map_fd(memfd_copy("file"), PAGE, PAGE);
	stack = capture_address(map, *how);
	if (lock_is_forbidden(how->context)) {
		expect_raw(stack, 0);
		expect_raw(stack->second, 0);
		expect_growth("raw_lock_forbidden", 2);
		expect_growth("deferred_mmap_unlocks", 0);
	} else if (knobs_on) {
		expect_valid(stack, 0, id_from_seed(1), PAGE);
		expect_valid(stack->second, 0, id_from_seed(1), PAGE);
		expect_growth("frames_vma_lock", 2);
		expect_growth("deferred_*", 0);
	} else {
		expect_valid(stack, 0, id_from_seed(1), PAGE);
		expect_raw(stack->second, 0);
		expect_growth("raw_slot_busy", 1);
		expect_growth("deferred_mmap_unlocks", 1);
	}
	change_mappings(map);
}

static void find_vma(const void *unused)
{
	char *map = image_map_new("file", 1);

	CHECK_EQUAL(capture_address(map, HOW(IN_TIMER, .find_vma = true))->find_vma_ret,
		    is_preempt_rt() ? -EBUSY : 0);
	change_mappings(map);
}

static void nested_lookup(const void *tracepoint)
{
	char *map = image_map_new("file", 1);
	const struct stack *stack = capture_address(map, HOW(.nested_in = tracepoint));

	expect_valid(stack, 0, id_from_seed(1), PAGE);
	if (knobs_on) {
		/* Locking a VMA passes no tracepoint. */
		CHECK(!stack->second);
		return;
	}
	/* Only mmap_lock's own tracepoints are sure to be passed. */
	CHECK(stack->second || !strcmp(tracepoint, "ma_read"));
	if (stack->second) {
		expect_raw(stack->second, 0);
		expect_growth("raw_slot_busy", 1);
	}
	change_mappings(map);
}

/*
 * Takes @chain's stack while another thread is in mprotect() on @locked. That thread
 * stops just before it unlocks, so it has mmap_lock and that one VMA.
 */
static const struct stack *capture_beside_writer(const struct chain *chain, char *locked,
						 struct how how)
{
	memcpy(other.call, (long[7]) { SYS_mprotect, (long)locked, PAGE, PROT_READ },
	       sizeof(other.call));
	start_other();
	/* A page fault or a new mapping would wait for the writer, so go through it all once. */
	capture_chain(chain, how);
	TRY(mlockall(MCL_CURRENT));
	capture_arm(gettid(), chain, how);
	hold_other_at("mmap_lock_released");
	capture_provoke(chain);
	release_other();
	return capture_collect();
}

static void writer_holds_mmap_lock(const void *argument)
{
	const struct how *how = argument;
	char *locked = image_map_new("locked", 1);
	const struct stack *stack;
	struct chain chain = {};

	chain_push(&chain, image_map_new("before", 2));
	chain_push(&chain, locked);
	chain_push(&chain, image_map_new("after", 3));
	stack = capture_beside_writer(&chain, locked, *how);

	CHECK_EQUAL(stack->length, 3);
	if (knobs_on) {
		expect_valid(stack, 0, id_from_seed(2), PAGE);
		expect_raw(stack, 1);
		expect_valid(stack, 2, id_from_seed(3), PAGE);
	} else {
		expect_all_raw(stack);
	}
	expect_growth(is_preempt_rt() && interrupts_are_off(how->context) ?
		      "raw_lock_forbidden" : "raw_lock_taken", knobs_on ? 1 : 3);
	expect_id_at(locked, id_from_seed(1), PAGE);
}

static void lookup_inside_mmap(const void *unused)
{
	const struct stack *stack;
	struct chain chain = {};

	chain_push(&chain, image_map_new("file", 1));
	capture_arm(gettid(), &chain, HOW(IN_RAW_TRACEPOINT, "vm_unmapped_area"));
	TRY(chain_syscall(&chain, SYS_mmap, 0, PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1));
	stack = capture_collect();
	if (knobs_on) {
		expect_valid(stack, 0, id_from_seed(1), PAGE);
	} else {
		expect_raw(stack, 0);
		expect_growth("raw_lock_taken", 1);
	}
}

static void sleepable_read_holds_no_lock(const void *unused)
{
	char *map;

	fs_enter("ext4");
	image_create("file", 1);
	evict("file");
	map = map_file("file", PAGE, PAGE);
	chain_push(&other.chain, map);
	start_other();
	/* So that the thread is not caught reading its own code. */
	capture_address(&map, HOW(IN_SLEEPABLE));
	capture_arm(other.tid, &other.chain, HOW(IN_SLEEPABLE));
	hold_other_at("mm_filemap_add_to_page_cache");
	CHECK(capture_is_running());
	change_mappings(map);
	release_other();
	expect_valid(capture_collect(), 0, id_from_seed(1), PAGE);
	expect_growth("frames_read", 1);
}

/* Maps a file that is not in memory. The other thread is to chmod it. */
static char *map_and_prepare_chmod(void)
{
	char *map;

	fs_enter("ext4");
	image_create("file", 1);
	evict("file");
	map = map_file("file", PAGE, PAGE);
	memcpy(other.call, (long[7]) { SYS_fchmodat, AT_FDCWD, (long)"file", 0700 },
	       sizeof(other.call));
	start_other();
	return map;
}

static void query_beside_inode_lock(const void *unused)
{
	struct id got, want = id_from_seed(1);
	char *map = map_and_prepare_chmod();

	hold_other_at("ext4_mark_inode_dirty");
	got = procmap_id(map);
	release_other();
	CHECK(!memcmp(&got, &want, sizeof(got)));
}

/* A hook's caller may have that lock itself, and XFS takes it to read. */
static void sleepable_read_beside_inode_lock(const void *unused)
{
	char *map = map_and_prepare_chmod();
	const struct stack *stack;

	/* Attaching the uprobe waits for every CPU, so it comes first. */
	chain_push(&other.chain, map);
	capture_arm(gettid(), &other.chain, HOW(IN_SLEEPABLE));
	hold_other_at("ext4_mark_inode_dirty");
	capture_provoke(&other.chain);
	release_other();
	stack = capture_collect();
	expect_raw(stack, 0);
	expect_growth("raw_read_failed", 1);
	expect_valid(capture_address(map, HOW(IN_SLEEPABLE)), 0, id_from_seed(1), PAGE);
}

/* The lookup has the old size by then. Past the new one, the page holds zeros. */
static void truncated_before_a_fill(const void *unused)
{
	char *map;
	int fd;

	image_create("file", 1);
	/* With a writer, the mmap fills nothing. */
	fd = TRY(open("file", O_RDWR));
	map = map_file("file", PAGE, PAGE);
	close(fd);
	chain_push(&other.chain, map);
	start_other();
	/* So that the thread is not caught filling the entry of its own code. */
	capture_address(truncated_before_a_fill, HOW(IN_SLEEPABLE));
	capture_arm(other.tid, &other.chain, HOW(IN_SLEEPABLE));
	hold_other_at("user_stack_watch()");
	TRY(truncate("file", offsetof(struct image, note.id) + ID_MAX / 2));
	release_other();
	expect_raw(capture_collect(), 0);
	expect_growth("raw_changed", 1);
	expect_raw_at(map, "raw_truncated");
}

static void knob_takes_0_or_1(const void *knob)
{
	static const char *const refused[] = { "2", "-1", "x", "10" };

	for (long value = 0; value <= 1; value++) {
		write_text(knob, text("%ld", value));
		for (size_t i = 0; i < ARRAY_SIZE(refused); i++)
			CHECK_EQUAL(try_write_text(knob, refused[i]), -EINVAL);
		CHECK_EQUAL(read_number(knob), value);
	}
}

int main(int argc, char **argv)
{
	static const enum context interrupts[] = { IN_NMI, IN_TIMER, IN_RAW_TRACEPOINT };
	/* No uprobe, because the breakpoint itself waits for mmap_lock. */
	static const enum context beside_writer[] = { IN_SYSCALL, IN_TIMER, IN_SLEEPABLE_SYSCALL };
	static const char *const passed[] = {
		"mmap_lock_start_locking", "mmap_lock_acquire_returned", "mmap_lock_released",
		"ma_read",
	};

	scratch_init();
	capture_init();
	for (size_t i = 0; i < ARRAY_SIZE(interrupts); i++) {
		const struct how how = { interrupts[i], .twice = true };

		test_add(two_lookups, KEEP(how), KNOBS_ON, "of two lookups in %s, both resolve",
			 context_names[how.context]);
		test_add(two_lookups, KEEP(how), KNOBS_OFF,
			 "of two lookups in %s, the first defers its unlock and the second is raw",
			 context_names[how.context]);
	}
	for (size_t i = 0; i < ARRAY_SIZE(beside_writer); i++) {
		const struct how how = { beside_writer[i], .helper = GET_TASK_STACK };

		test_add(writer_holds_mmap_lock, KEEP(how), KNOBS_ON,
			 "beside a writer, only its VMA is raw from %s",
			 context_names[how.context]);
		test_add(writer_holds_mmap_lock, KEEP(how), KNOBS_OFF,
			 "beside a writer, every frame is raw from %s", context_names[how.context]);
	}
	test_add(lookup_inside_mmap, NULL, KNOBS_ON, "a lookup inside mmap resolves");
	test_add(lookup_inside_mmap, NULL, KNOBS_OFF, "a lookup inside mmap is raw_lock_taken");
	for (size_t i = 0; i < ARRAY_SIZE(passed); i++) {
		test_add(nested_lookup, passed[i], KNOBS_ON, "a lookup does not pass %s",
			 passed[i]);
		test_add(nested_lookup, passed[i], KNOBS_OFF, "a lookup does not recurse at %s",
			 passed[i]);
	}
	test_add(find_vma, NULL, BOTH_WAYS, "bpf_find_vma works after a lookup in one interrupt");
	test_add(sleepable_read_holds_no_lock, NULL, BOTH_WAYS,
		 "a sleepable lookup reads the disk with no mm lock held");
	test_add(sleepable_read_beside_inode_lock, NULL, BOTH_WAYS,
		 "a sleepable lookup reads no disk while the inode is locked");
	test_add(query_beside_inode_lock, NULL, BOTH_WAYS,
		 "PROCMAP_QUERY reads the disk while the inode is locked");
	test_add(truncated_before_a_fill, NULL, WITH_CACHE,
		 "a file cut inside its ID as a sleepable lookup starts is raw");
	test_add(knob_takes_0_or_1, VMA_LOCK_KNOB, KNOBS_ON, "vma_lock takes only 0 and 1");
	test_add(knob_takes_0_or_1, CACHE_KNOB, WITH_CACHE, "build_id_cache takes only 0 and 1");
	test_run_all(argc, argv);
}
