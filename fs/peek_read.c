// SPDX-License-Identifier: GPL-2.0
/*
 * Reading a file from code that may sleep, but does not know which locks its caller holds.
 */
#include <linux/fs_peek_read.h>
#include <linux/uio.h>

/* Does a writer have the inode's lock, or wait for it? Task context only. */
bool inode_lock_has_writer(struct inode *inode)
{
	if (!inode_trylock_shared(inode))
		return true;
	inode_unlock_shared(inode);
	return false;
}

/* Unlike kernel_read(), this never does direct I/O and raises no fsnotify event. */
ssize_t kernel_read_buffered(struct file *file, void *buf, size_t len, loff_t pos)
{
	struct kvec vec = { .iov_base = buf, .iov_len = len };
	struct iov_iter iter;
	struct kiocb kiocb;

	if (!(file->f_mode & FMODE_READ) || !file->f_op->read_iter || file->f_op->read)
		return -EINVAL;

	init_sync_kiocb(&kiocb, file);
	kiocb.ki_flags &= ~IOCB_DIRECT;
	kiocb.ki_pos = pos;
	iov_iter_kvec(&iter, ITER_DEST, &vec, 1, len);
	return file->f_op->read_iter(&kiocb, &iter);
}
