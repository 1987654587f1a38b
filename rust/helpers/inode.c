// SPDX-License-Identifier: GPL-2.0

#include <linux/fs.h>
#include <linux/timekeeping.h>
#include <linux/uio.h>

__rust_helper loff_t rust_helper_i_size_read_nowait(const struct inode *inode)
{
	/* On 32 bits, i_size_read() waits for a writer that an NMI may have interrupted. */
	return BITS_PER_LONG == 64 ? i_size_read(inode) : READ_ONCE(inode->i_size);
}

__rust_helper u64 rust_helper_inode_query_ctime_ns(struct inode *inode)
{
	u32 nsec = READ_ONCE(inode->i_ctime_nsec);

	/* As stat() does, make the next change get a timestamp of its own. */
	if (is_mgtime(inode) && !(nsec & I_CTIME_QUERIED))
		nsec = atomic_fetch_or(I_CTIME_QUERIED, (atomic_t *)&inode->i_ctime_nsec);
	return (u64)READ_ONCE(inode->i_ctime_sec) * NSEC_PER_SEC + (nsec & ~I_CTIME_QUERIED);
}

__rust_helper bool rust_helper_inode_is_being_written(struct inode *inode)
{
	u32 grain = inode->i_sb->s_time_gran;

	/* Files on the kernel's own mounts, such as memfds, need no write access. */
	if (!inode_is_open_for_write(inode) && !(inode->i_sb->s_flags & SB_KERNMOUNT))
		return false;
	if (inode_is_locked(inode))
		return true;
	if (is_mgtime(inode) && grain == 1)
		return false;

	/* With coarse timestamps, another write in the same tick would leave no trace. */
	return IS_NOCMTIME(inode) ||
	       ktime_get_real_fast_ns() - rust_helper_inode_query_ctime_ns(inode) <
	       2 * TICK_NSEC + grain;
}

__rust_helper bool rust_helper_inode_lock_has_writer(struct inode *inode)
{
	if (!inode_trylock_shared(inode))
		return true;
	inode_unlock_shared(inode);
	return false;
}

/* Unlike kernel_read(), this never does direct I/O and raises no fsnotify event. */
__rust_helper ssize_t rust_helper_file_read_buffered(struct file *file, void *buf, size_t len,
						     loff_t pos)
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
