/* SPDX-License-Identifier: GPL-2.0 */
/* A library whose unwind tables the tests evict. */
#ifndef BUILD_ID_UNWIND_LIBRARY_H
#define BUILD_ID_UNWIND_LIBRARY_H

#include "lib/fuse.h"
#include "visit.h"

struct library {
	const char *path;
	/* The file offset of .eh_frame_hdr. */
	off_t tables;
	/* The server under it, if there is one, and the image that it serves, if it is one. */
	struct fuse_server *server;
	const char *image;
};

off_t find_tables(const char *path);

/*
 * Puts hop-padded.so on a file system: "installed", "fuse", "overlay", "ext4 on fuse",
 * "squashfs on fuse" or one that fs_enter() knows.
 */
struct library place_library(const char *type);

/* Evicts the tables, once the background reader is idle. */
void evict_tables(const struct library *library);

/* Lets evict_tables() work on a loaded library. One folio can hold both tables and code. */
void unmap_pages(hop_t *in_library);

bool has_tables(const struct library *library);

/* Calls @action in a child, so that the swap file is turned off even if it fails. */
void with_swap(action_t *action);

/* Runs `readelf -n` for expect_place() now, so that no child has to. */
void learn_loaded_ids(void);

/* Fails unless `readelf -n` and /proc/self/maps give @id and @offset for @address. */
void expect_place(__u64 address, const unsigned char *id, __u64 offset);

#endif
