/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _LINUX_FS_PEEK_READ_H
#define _LINUX_FS_PEEK_READ_H

#include <linux/fs.h>

bool inode_lock_has_writer(struct inode *inode);
ssize_t kernel_read_buffered(struct file *file, void *buf, size_t len, loff_t pos);

#endif /* _LINUX_FS_PEEK_READ_H */
