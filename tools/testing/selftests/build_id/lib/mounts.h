/* SPDX-License-Identifier: GPL-2.0 */
/* Scratch file systems, in a mount namespace that ends with the program. */
#ifndef BUILD_ID_MOUNTS_H
#define BUILD_ID_MOUNTS_H

#include <stdbool.h>

/* Covered only in our namespace, so nothing is left to clean up. */
#define SCRATCH "/dev/shm"

/* Makes the namespace, with debugfs and tracefs, and moves to an empty tmpfs. Call it first. */
void scratch_init(void);

bool fs_supported(const char *type);

/*
 * Mounts tmpfs, ramfs, ext2, ext4, xfs or btrfs, making it on a loop device if need
 * be, unless some process of this program has already. Returns the mount point.
 */
char *fs_mount(const char *type);

/* Fails if the file system is busy. Its content is there again at the next fs_mount(). */
void fs_unmount(const char *type);
void fs_unmount_all(void);

/* The file that holds it. */
char *fs_image(const char *type);

/* Moves to a new, empty directory on that file system. */
void fs_enter(const char *type);

/* Returns an open loop device, which goes away when it is closed. */
int loop_open(const char *image, int mode);
void mount_image(const char *image, const char *type, const char *target, unsigned long flags);

/* What the caller mounts from now on goes when the caller does. */
void mounts_unshare(void);

/* Makes lower/, upper/ and work/ in the current directory, and mounts them on merged/. */
void overlay_prepare(void);
void overlay_mount(void);

#endif
