// SPDX-License-Identifier: GPL-2.0
/*
 * For readers of a few bytes of a file that cannot wait for the inode's lock.
 */
#include <linux/fs_peek.h>
#include <linux/timekeeping.h>

static inline u64 query_ctime_ns(struct inode *inode)
{
	u32 nsec = READ_ONCE(inode->i_ctime_nsec);

	/* As stat() does, make the next change get a timestamp of its own. */
	if (!(nsec & I_CTIME_QUERIED) && is_mgtime(inode))
		nsec = atomic_fetch_or(I_CTIME_QUERIED, (atomic_t *)&inode->i_ctime_nsec);
	return (u64)READ_ONCE(inode->i_ctime_sec) * NSEC_PER_SEC + (nsec & ~I_CTIME_QUERIED);
}

static noinline bool write_may_go_unnoticed(struct inode *inode)
{
	u32 grain = inode->i_sb->s_time_gran;

	if (inode_is_locked(inode))
		return true;

	/* Waiting helps neither where every change is stamped, nor where none is. */
	if ((is_mgtime(inode) && grain == 1) || IS_NOCMTIME(inode))
		return false;

	/* With coarse timestamps, another write in the same tick would leave no trace. */
	return ktime_get_real_fast_ns() - query_ctime_ns(inode) < 2 * TICK_NSEC + grain;
}

/* Also orders the caller's earlier reads before its later ones. */
static inline bool is_being_written(struct inode *inode)
{
	bool written;

	/* A writer sets the ctime at some time while it holds the inode's lock. */
	smp_rmb();
	written = inode_may_have_writer(inode) && write_may_go_unnoticed(inode);
	/* Pairs with the release of that lock. */
	smp_rmb();
	return written;
}

/**
 * inode_peek_begin - start reading a file's content without excluding writers
 * @inode: the file
 * @stamp: set for inode_peek_retry()
 *
 * Context: Any, NMI included.
 * Return: False if a write may be going on.
 */
bool inode_peek_begin(struct inode *inode, u64 *stamp)
{
	*stamp = query_ctime_ns(inode);
	return !is_being_written(inode);
}

/**
 * inode_peek_retry - check whether a system call has changed a file's content
 * @inode: the file
 * @stamp: from inode_peek_begin()
 *
 * Stores through a shared mapping go unnoticed. So does a write that began and
 * ended meanwhile, if the kernel does not keep the file's ctime (NFS, FUSE), or
 * if the ctime is coarse and the writer has closed the file already.
 *
 * Context: Any, NMI included.
 * Return: True if what was read since inode_peek_begin() cannot be trusted.
 */
bool inode_peek_retry(struct inode *inode, u64 stamp)
{
	return is_being_written(inode) || stamp != query_ctime_ns(inode);
}
