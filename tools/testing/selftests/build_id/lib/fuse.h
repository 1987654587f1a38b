/* SPDX-License-Identifier: GPL-2.0 */
/* A FUSE file system of one file, without a writeback cache, so the kernel keeps no ctime. */
#ifndef BUILD_ID_FUSE_H
#define BUILD_ID_FUSE_H

/* Every name in @directory is then a file with the content of @path, until the caller ends. */
void fuse_serve(const char *path, const char *directory);

#endif
