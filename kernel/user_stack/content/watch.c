// SPDX-License-Identifier: GPL-2.0
/*
 * Reports to the crate when the content of a file may change.
 */
#include <linux/export.h>
#include <linux/user_stack_content.h>

/* Does the content change only while somebody has write access? Any context. */
bool user_stack_content_is_stable(const struct inode *inode)
{
	const struct super_block *sb = inode->i_sb;

	/* A memfd needs no write access, and a DMA pin on DAX memory goes unseen. */
	return S_ISREG(inode->i_mode) && sb->s_type->fs_flags & FS_CACHE_BUILD_ID &&
	       !(sb->s_flags & SB_KERNMOUNT) && !IS_DAX(inode) &&
	       !test_bit(AS_DIVERGED, &inode->i_data.flags);
}

/**
 * mapping_set_diverged - note that a clean folio may differ from the storage
 * @mapping: the file's page cache
 *
 * Evicting such a folio changes the file's content without a writer, so the
 * file's build ID is no longer taken from the cache.
 *
 * Context: Any.
 */
void mapping_set_diverged(struct address_space *mapping)
{
	set_bit(AS_DIVERGED, &mapping->flags);
	/* A lookup that sees the new generation must see the flag. */
	smp_mb__after_atomic();
	user_stack_content_changed(mapping->host);
}
EXPORT_SYMBOL_GPL(mapping_set_diverged);

/* From now on, each writer and the end of the inode call user_stack_forget_inode(). */
void user_stack_watch(struct inode *inode)
{
	guard(spinlock)(&inode->i_lock);
	WRITE_ONCE(inode->i_opflags, inode->i_opflags | IOP_BUILD_ID);
}

/* get_write_access() is inlined into modules, and Rust cannot export to them. */
void __inode_forget_build_id(const struct inode *inode)
{
	user_stack_forget_inode(inode);
}
EXPORT_SYMBOL(__inode_forget_build_id);
