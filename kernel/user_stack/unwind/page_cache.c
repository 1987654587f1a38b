// SPDX-License-Identifier: GPL-2.0
/*
 * Tracks the state of a file's unwind tables, in flags of its page cache.
 */
#include <linux/cred.h>
#include <linux/export.h>
#include <linux/fs_peek.h>
#include <linux/shmem_fs.h>
#include <linux/unwind_eh_frame.h>
#include <linux/user_stack_content.h>

/* The tables are about to be read. From now on, each change of content is reported. */
void unwind_eh_frame_watch(struct inode *inode)
{
	struct address_space *mapping = &inode->i_data;

	user_stack_watch(inode);
	/* Pairs with the increment in get_write_access(), as in cache::begin_fill(). */
	smp_mb();

	/* Each removal of a folio is either over, or sees the flags. */
	xa_lock_irq(&mapping->i_pages);
	set_bit(AS_UNWIND_RULES, &mapping->flags);
	set_bit(AS_UNWIND_READ, &mapping->flags);
	xa_unlock_irq(&mapping->i_pages);
}

/* Has unwind_eh_frame_watch() been called? Any context. */
bool unwind_eh_frame_was_requested(const struct inode *inode)
{
	return test_bit_acquire(AS_UNWIND_RULES, &inode->i_data.flags);
}

/*
 * Is user_stack_content_changed() called before what is read from @inode after
 * this call can change? Any context.
 */
bool unwind_eh_frame_is_watched(const struct inode *inode)
{
	bool watched = unwind_eh_frame_was_requested(inode) &&
		       !test_bit(AS_DIVERGED, &inode->i_data.flags) &&
		       !inode_may_have_writer(inode);

	/* Pairs with the barrier in put_write_access(). */
	smp_rmb();
	return watched;
}

void __unwind_eh_frame_folio_changed(struct address_space *mapping)
{
	if (test_bit(AS_UNWIND_READ, &mapping->flags))
		clear_bit(AS_UNWIND_READ, &mapping->flags);

	/* On a local file system the folio comes back as it was. A server may send another. */
	if (!user_stack_content_is_stable(mapping->host))
		user_stack_content_changed(mapping->host);
}
EXPORT_SYMBOL_GPL(__unwind_eh_frame_folio_changed);

/* Should an executable mmap() of @inode ask for its tables? */
bool unwind_eh_frame_wants_tables(const struct inode *inode)
{
	return unwind_eh_frame_in_use() && !test_bit(AS_UNWIND_READ, &inode->i_data.flags);
}

/*
 * A sample has found a page of @file missing. Returns whether it can be read, and sets
 * @first unless that has happened before. Any context.
 */
bool unwind_eh_frame_note_miss(struct file *file, bool *first)
{
	struct inode *inode = file_inode(file);
	struct address_space *mapping = &inode->i_data;

	/* It is a hole, as in a memfd with generated code. */
	if (shmem_mapping(mapping) && !READ_ONCE(SHMEM_I(inode)->swapped))
		return false;

	*first = !test_bit(AS_UNWIND_NEEDED, &mapping->flags);
	if (*first)
		set_bit(AS_UNWIND_NEEDED, &mapping->flags);
	return user_stack_can_read(inode, file);
}

/*
 * Anybody who can read a file can advise the kernel to drop its pages. Those that
 * are mapped stay, because they are in use. So do tables that a profiler has missed.
 * Between two runs of a short program nothing maps them, so then only the owner is obeyed.
 */
bool unwind_eh_frame_needs_pages(struct file *file)
{
	struct address_space *mapping = file->f_mapping;
	bool is_owner = false;

	if (!test_bit(AS_UNWIND_NEEDED, &mapping->flags) || !unwind_eh_frame_in_use() ||
	    !user_stack_content_is_stable(mapping->host))
		return false;
	if (mapping_mapped(mapping))
		return true;

	/* overlayfs calls with its mounter's credentials. */
	scoped_with_creds(current_real_cred())
		is_owner = inode_owner_or_capable(file_mnt_idmap(file), file_inode(file));
	return !is_owner;
}
