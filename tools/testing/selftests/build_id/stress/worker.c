// SPDX-License-Identifier: GPL-2.0
/*
 * A process to be sampled. Its stack points all over the arena while its threads
 * change what is mapped there, with rests in which answers can be remembered.
 * Then it execs the next colour, or exits.
 */
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <time.h>

#include "layout.h"
#include "lib/chain.h"

#define ACTIONS_PER_LIFE 150
#define ACTIONS_PER_CHILD 8
#define ROUNDS_PER_REST 4

static struct counters *counters;
static struct chain common_frames;
static bool resting;
static char *paths[SLOTS];

/* Its first frame is in the window. */
static __thread struct chain chain;
static __thread long window;

static void count(enum action action, long result)
{
	/* Many fail by design: another thread has just unmapped the range. */
	if (result >= 0)
		__atomic_fetch_add(&counters->done[action], 1, __ATOMIC_RELAXED);
}

static long slot_address(int lane, int slot)
{
	return ARENA + lane * LANE_SIZE + slot * SLOT_SIZE;
}

static void map_slot(int lane, int slot)
{
	int fd = TRY(open(paths[slot], O_RDONLY | O_CLOEXEC));

	count(MAP, chain_syscall(&chain, SYS_mmap, slot_address(lane, slot), SLOT_SIZE,
				 PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_FIXED, fd, 0));
	close(fd);
}

static void evict_slot(int slot)
{
	int fd = TRY(open(paths[slot], O_RDONLY | O_CLOEXEC));

	/* Dirty pages stay, and so does all of tmpfs and ramfs. */
	count(EVICT, chain_syscall(&chain, SYS_fadvise64, fd, 0, 0, POSIX_FADV_DONTNEED));
	close(fd);
}

static void change_view(int view)
{
	int fd = TRY(open(paths[VIEW_SLOT(view)], O_RDONLY | O_CLOEXEC));

	chain.frames[0].address = 0;
	count(VIEW, TRY(chain_syscall(&chain, SYS_mmap, window, PAGE, PROT_READ | PROT_EXEC,
				      MAP_PRIVATE | MAP_FIXED, fd, VIEW_OFFSET(view))));
	chain.frames[0].address = window + VIEW_MARK + view;
	close(fd);
}

static void change_mapping(unsigned int *seed)
{
	const int lane = rand_r(seed) % LANES, slot = rand_r(seed) % SLOTS;
	const int first = rand_r(seed) % SLOT_PAGES;
	const long size = (1 + rand_r(seed) % (SLOT_PAGES - first)) * PAGE;
	const long whole = slot_address(lane, slot), part = whole + first * PAGE;
	const long other_lane = slot_address(!lane, slot) + first * PAGE;

	switch (rand_r(seed) % 13) {
	case 0:
		count(UNMAP, chain_syscall(&chain, SYS_munmap, part, size));
		break;
	case 1:
		count(OVERLAY, chain_syscall(&chain, SYS_mmap, part, size, PROT_READ | PROT_EXEC,
					     MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0));
		break;
	case 2:
		count(MOVE, chain_syscall(&chain, SYS_mremap, part, size, size,
					  MREMAP_MAYMOVE | MREMAP_FIXED, other_lane));
		break;
	case 3 ... 5:
		count(SPLIT, chain_syscall(&chain, SYS_mprotect, part, size, PROT_READ));
		count(MERGE, chain_syscall(&chain, SYS_mprotect, whole, SLOT_SIZE,
					   PROT_READ | PROT_EXEC));
		break;
	case 6:
		evict_slot(slot);
		break;
	case 7 ... 8:
		change_view(rand_r(seed) % VIEWS);
		break;
	default:
		map_slot(lane, slot);
	}
}

static void be_sampled(void)
{
	const struct timespec moment = { .tv_nsec = 20000 };
	static const uint32_t at_once = 1;

	chain_syscall(&chain, SYS_getppid);
	chain_probe(&chain);
	chain_syscall(&chain, SYS_nanosleep, (long)&moment);
	for (int i = 0; i < 2000; i++)
		chain_spin(&chain, &at_once);
}

static void rest(unsigned int *seed)
{
	STORE(resting, true);
	for (int i = 0; i < ROUNDS_PER_REST; i++) {
		be_sampled();
		/* One change and no other, between two stacks. */
		if (rand_r(seed) % 2)
			change_view(rand_r(seed) % VIEWS);
	}
	STORE(resting, false);
	count(REST, 0);
}

static void start_chain(int thread)
{
	window = WINDOWS + thread * PAGE;
	chain_push(&chain, NULL);
	for (unsigned int i = 0; i < common_frames.length; i++)
		chain_push(&chain, (void *)common_frames.frames[i].address);
}

static void *run_second_thread(void *argument)
{
	unsigned int seed = (uintptr_t)argument;

	start_chain(1);
	for (;;) {
		be_sampled();
		if (!LOAD(resting))
			change_mapping(&seed);
	}
}

static void fork_child(unsigned int *seed)
{
	/* The raw call, so that the stack is the chain while the VMAs are copied. */
	long child = TRY(chain_syscall(&chain, SYS_clone, SIGCHLD));

	if (!child) {
		for (int i = 0; i < ACTIONS_PER_CHILD; i++)
			change_mapping(seed);
		be_sampled();
		chain_syscall(&chain, SYS_exit_group, 0);
	}
	count(FORK, child);
	wait_for_success(child);
}

static void set_up(unsigned int *seed)
{
	int fd = TRY(open(COUNTERS_FILE, O_RDWR | O_CLOEXEC));
	uintptr_t vdso = getauxval(AT_SYSINFO_EHDR);

	TRY(prctl(PR_SET_NAME, text(WORKER_NAME "%d%c", COLOUR, STARTED_MARK)));
	counters = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	CHECK(counters != MAP_FAILED);
	/* The layout is not randomized. */
	__sync_val_compare_and_swap(&counters->vdso, 0, vdso);
	CHECK_EQUAL(counters->vdso, vdso);

	for (int slot = 0; slot < SLOTS; slot++) {
		paths[slot] = slot_path(COLOUR, slot);
		for (int lane = 0; lane < LANES; lane++)
			chain_push(&common_frames,
				   (char *)slot_address(lane, slot) + rand_r(seed) % SLOT_SIZE);
	}
	chain_push(&common_frames, (char *)vdso + 0x100);
	chain_push(&common_frames, set_up);
	start_chain(0);
	for (int slot = 0; slot < SLOTS; slot++)
		map_slot(0, slot);
}

int main(int argc, char **argv)
{
	unsigned int seed;

	CHECK_EQUAL(argc, 2);
	seed = parse_count(argv[1], "the seed");
	set_up(&seed);
	start_thread(run_second_thread, (void *)(uintptr_t)rand_r(&seed));
	for (int i = 0; i < ACTIONS_PER_LIFE && !LOAD(counters->stop); i++) {
		change_mapping(&seed);
		if (rand_r(&seed) % 64 == 0)
			fork_child(&seed);
		if (rand_r(&seed) % 32 == 0)
			rest(&seed);
	}

	if (!LOAD(counters->stop) && rand_r(&seed) % 4) {
		argv[0] = worker_path((COLOUR + 1) % COLOURS);
		argv[1] = text("%d", rand_r(&seed) | 1);
		count(EXEC, 0);
		fail("execve: %s",
		     strerror(-chain_syscall(&chain, SYS_execve, (long)argv[0], (long)argv)));
	}
	count(EXIT, 0);
	return chain_syscall(&chain, SYS_exit_group, 0);
}
