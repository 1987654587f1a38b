// SPDX-License-Identifier: GPL-2.0
/* Does not use bidprof.h. */

__attribute__((section("kprobe/vfs_write"))) int plain(void *ctx)
{
	return 1;
}
