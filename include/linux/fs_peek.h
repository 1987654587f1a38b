/* SPDX-License-Identifier: GPL-2.0 */
/*
 * For readers of a few bytes of a file that cannot wait for the inode's lock.
 */
#ifndef _LINUX_FS_PEEK_H
#define _LINUX_FS_PEEK_H

#include <linux/fs.h>

bool inode_peek_begin(struct inode *inode, u64 *stamp);
bool inode_peek_retry(struct inode *inode, u64 stamp);

/* On 32 bits, i_size_read() waits for a writer that an NMI may have interrupted. */
static inline loff_t i_size_peek(const struct inode *inode)
{
	return BITS_PER_LONG == 64 ? i_size_read(inode) : READ_ONCE(inode->i_size);
}

/* Files on the kernel's own mounts, such as memfds, are written without write access. */
static inline bool inode_may_have_writer(const struct inode *inode)
{
	return inode_is_open_for_write(inode) || inode->i_sb->s_flags & SB_KERNMOUNT;
}

#endif /* _LINUX_FS_PEEK_H */
