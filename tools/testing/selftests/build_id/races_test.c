// SPDX-License-Identifier: GPL-2.0
/*
 * Lookups on one CPU against a thread on another that changes the file or its mapping.
 * Each case goes on until the counters show that the two did meet.
 */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "lib/capture.h"
#include "lib/files.h"
#include "lib/kernel.h"
#include "lib/mounts.h"
#include "lib/runner.h"

#define MIN_LOOKUPS 300
#define MIN_CHANGES 100

/* Empty notes before the ID, which make a parse long enough to be overtaken. */
#define FILLER_SIZE (250 * sizeof(struct elf64_note))
#define FILE_SIZE (2 * PAGE)
/* The ID lies across two pages, so that a write can be caught half way. */
#define NOTE_OFFSET (PAGE - 24)

struct race {
	void (*change)(unsigned int round);
	enum context context;
	/* Must grow before the case ends. */
	const char *evidence;
};

/* The file only ever has ID 0 or ID 1. */
static char *versions[2], *moved;
static char *map;
static int fd;
static unsigned int changes;
static bool stop;

static char *make_version(uint64_t seed)
{
	char *content = shared_memory(FILE_SIZE);
	struct image image = image_from_seed(seed);

	image.segment.p_offset = NOTE_OFFSET - FILLER_SIZE;
	image.segment.p_filesz += FILLER_SIZE;
	memcpy(content, &image, offsetof(struct image, note));
	memcpy(content + NOTE_OFFSET, &image.note, sizeof(image.note));
	return content;
}

/* ID 1 is elsewhere, and where the other version has its ID, there is an unused note. */
static char *make_moved_version(void)
{
	char *content = make_version(2);

	*(struct image *)content = image_from_seed(1);
	return content;
}

static void rewrite(unsigned int round)
{
	write_at(fd, versions[round % 2], FILE_SIZE, 0);
}

static void rewrite_layout(unsigned int round)
{
	write_at(fd, round % 2 ? moved : versions[0], FILE_SIZE, 0);
}

static void truncate_and_restore(unsigned int round)
{
	const off_t sizes[] = { 0, PAGE - 4, PAGE + 4 };

	if (round % 2)
		write_at(fd, versions[0], FILE_SIZE, 0);
	else
		TRY(ftruncate(fd, sizes[round / 2 % ARRAY_SIZE(sizes)]));
}

static void protect(unsigned int round)
{
	TRY(mprotect(map, PAGE, round % 2 ? PROT_READ : PROT_READ | PROT_EXEC));
}

static void *keep_changing(void *argument)
{
	const struct race *race = argument;
	unsigned int seed = 1;

	pin_to_cpu(1);
	while (!LOAD(stop)) {
		race->change(changes);
		STORE(changes, changes + 1);
		/* From none to far longer than a lookup, whatever the machine's speed. */
		for (int spins = 1 << rand_r(&seed) % 17; spins; spins--)
			asm volatile("");
	}
	return NULL;
}

static void run_race(const void *argument)
{
	const struct race *race = argument;
	unsigned int lookups = 0, valid = 0;
	long met = !has_stats();
	pthread_t thread;

	versions[0] = make_version(0);
	versions[1] = make_version(1);
	moved = make_moved_version();
	/* It stays open for writing, so every lookup parses. */
	fd = TRY(open("file", O_RDWR | O_CREAT, 0755));
	rewrite(0);
	map = map_fd(fd, PAGE, PAGE);

	pin_to_cpu(0);
	thread = start_thread(keep_changing, (void *)race);
	UNTIL(lookups >= MIN_LOOKUPS && LOAD(changes) >= MIN_CHANGES && valid && met) {
		const struct stack *stack = capture_address(map, HOW(race->context));

		lookups++;
		if (frame_is_valid(stack, 0)) {
			bool is_second = frame_has_id(stack, 0, id_from_seed(1));

			expect_valid(stack, 0, id_from_seed(is_second), PAGE);
			valid++;
		} else {
			expect_raw(stack, 0);
			expect_growth("raw_*", 1);
		}
		if (has_stats())
			met += stat_growth(race->evidence);
	}
	STORE(stop, true);
	pthread_join(thread, NULL);
	ksft_print_msg("%u lookups, %u valid, %ld %s\n", lookups, valid, met, race->evidence);
}

static void add(void (*change)(unsigned int), const char *name)
{
	const struct race atomic = { change, IN_SYSCALL, "raw_changed" };
	const struct race sleepable = { change, IN_SLEEPABLE, "raw_changed" };

	test_add(run_race, KEEP(atomic), BOTH_WAYS, "a file %s during a lookup is right or raw",
		 name);
	test_add(run_race, KEEP(sleepable), BOTH_WAYS,
		 "a file %s during a sleepable lookup is right or raw", name);
}

int main(int argc, char **argv)
{
	static const struct race locked_vma = { protect, IN_SYSCALL, "deferred_vma_releases" };
	static const struct race locked = { protect, IN_SYSCALL, "raw_lock_taken" };
	static const struct race freed = {
		truncate_and_restore, IN_SYSCALL, "deferred_folio_puts"
	};

	scratch_init();
	capture_init();
	add(rewrite, "rewritten");
	add(rewrite_layout, "given another layout");
	add(truncate_and_restore, "truncated");
	test_add(run_race, &freed, KNOBS_ON, "a lookup that has a page's last reference defers it");
	test_add(run_race, &locked_vma, KNOBS_ON,
		 "a writer that waits for a locked VMA is woken by the deferred release");
	test_add(run_race, &locked, KNOBS_OFF, "a writer and lookups take turns at mmap_lock");
	test_run_all(argc, argv);
}
