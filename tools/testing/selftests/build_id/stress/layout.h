/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The rules that let any frame be judged without knowing when it was taken.
 *
 * Every worker has an arena at the same address: two lanes, each a row of slots.
 * Whatever a worker does, a page in a slot is unmapped, anonymous, or the same page
 * of the slot's file. Most slots have a file of their own for each colour of worker,
 * so a VMA from the wrong address or the wrong process gives the wrong ID.
 *
 * An out-of-date answer would pass there. So each thread also has a window: a page
 * over which it keeps mapping other pages. The low bits of its frame in the window
 * say which one is there.
 */
#ifndef BUILD_ID_STRESS_LAYOUT_H
#define BUILD_ID_STRESS_LAYOUT_H

#include "lib/util.h"
#include "progs/stress.h"

#define COLOURS 4
#define LANES 2
#define SLOTS 9
#define SLOT_PAGES 8

#define ARENA 0x1000000000UL
#define SLOT_SIZE (SLOT_PAGES * PAGE)
#define LANE_SIZE (SLOTS * SLOT_SIZE)

/* The first REWRITTEN_FILES slots hold files that all colours share. So does this one. */
#define NO_ID_SLOT REWRITTEN_FILES

#define THREADS 2
#define WINDOWS (ARENA + LANES * LANE_SIZE)

/* What a window can show: a page of either of two files that the cache takes. */
#define VIEWS (2 * SLOT_PAGES)
#define VIEW_SLOT(view) (NO_ID_SLOT + 1 + (view) % 2)
#define VIEW_OFFSET(view) ((view) / 2 * PAGE)
/* The frame's place in the window. Not 0, which mmap()'s argument could be mistaken for. */
#define VIEW_MARK 0x100

/* Relative to the scratch directory. ramfs is never cached, and ext4 is read from a disk. */
#define FILE_SYSTEMS { "ext4", "tmpfs", "ramfs" }
#define COUNTERS_FILE "counters"

enum action {
	MAP, UNMAP, SPLIT, MERGE, MOVE, OVERLAY, EVICT, VIEW, REST, FORK, EXEC, EXIT, NR_ACTIONS
};

/* Shared by all, through COUNTERS_FILE. */
struct counters {
	uint32_t stop;
	uintptr_t vdso;
	unsigned long done[NR_ACTIONS];
};

static inline char *slot_path(int colour, int slot)
{
	static const char *const types[] = FILE_SYSTEMS;

	return text("%s/slot-%d-%d", types[slot % ARRAY_SIZE(types)], slot,
		    slot > NO_ID_SLOT ? colour : 0);
}

static inline uint64_t slot_seed(int colour, int slot, uint64_t version)
{
	return (version * COLOURS + (slot > NO_ID_SLOT ? colour : 0)) * SLOTS + slot;
}

static inline char *worker_path(int colour)
{
	return text("%s/" WORKER_NAME "%d", colour % 2 ? "tmpfs" : "ext4", colour);
}

#endif
