// SPDX-License-Identifier: GPL-2.0

#include <linux/fs_peek.h>

__rust_helper loff_t rust_helper_i_size_peek(const struct inode *inode)
{
	return i_size_peek(inode);
}
