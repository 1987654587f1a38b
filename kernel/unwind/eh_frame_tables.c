// SPDX-License-Identifier: GPL-2.0
/*
 * The unwinder's dealings with the page cache: loading a file's tables, keeping
 * them there, and hearing when they may have changed.
 */
#include <linux/build_id_cache.h>
#include <linux/export.h>
#include <linux/fs_peek.h>
#include <linux/shmem_fs.h>
#include <linux/sizes.h>
#include <linux/unwind_eh_frame.h>

#define READAHEAD_CHUNK_PAGES	(SZ_2M / PAGE_SIZE)

/* The tables are about to be read. From now on, each change of content voids the rules. */
void unwind_eh_frame_watch(struct inode *inode)
{
	struct address_space *mapping = &inode->i_data;

	build_id_cache_watch(inode);
	/* Pairs with the increment in get_write_access(), as in Cache::begin_fill(). */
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
 * Will the rules be voided before what is read from @inode after this call can
 * change? Any context.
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
	if (!build_id_cache_allowed(mapping->host))
		unwind_eh_frame_void_rules(mapping->host);
}
EXPORT_SYMBOL_GPL(__unwind_eh_frame_folio_changed);

/* A sample has found a page of @file missing. Returns whether it can be read. Any context. */
bool unwind_eh_frame_note_miss(struct file *file)
{
	struct inode *inode = file_inode(file);
	struct address_space *mapping = &inode->i_data;

	/* It is a hole, as in a memfd with generated code. */
	if (shmem_mapping(mapping) && !READ_ONCE(SHMEM_I(inode)->swapped))
		return false;

	if (!test_bit(AS_UNWIND_NEEDED, &mapping->flags))
		set_bit(AS_UNWIND_NEEDED, &mapping->flags);
	return build_id_cache_can_read(inode, file);
}

/*
 * Anybody who can read a file can advise the kernel to drop its pages. Those that
 * are mapped stay, because they are in use. So do these. Reclaim can still take them.
 */
bool unwind_eh_frame_needs_pages(struct address_space *mapping)
{
	return test_bit(AS_UNWIND_NEEDED, &mapping->flags) && mapping_mapped(mapping) &&
	       unwind_eh_frame_in_use() && build_id_cache_allowed(mapping->host);
}

static void start_readahead(struct address_space *mapping, struct file *file, pgoff_t index,
			    unsigned long pages)
{
	struct file_ra_state ra = {};
	DEFINE_READAHEAD(ractl, file, &ra, mapping, index);

	/* Not fadvise(), which does nothing on a 9p mount without a cache. */
	filemap_invalidate_lock_shared(mapping);
	page_cache_ra_unbounded(&ractl, pages, 0);
	filemap_invalidate_unlock_shared(mapping);
}

/* Reads the bytes from @start up to @end, which are within the file, until a read fails. */
void unwind_eh_frame_load(struct inode *inode, struct file *file, u64 start, u64 end)
{
	pgoff_t first = start >> PAGE_SHIFT, stop = DIV_ROUND_UP(end, PAGE_SIZE), index;
	struct address_space *mapping = &inode->i_data;
	u8 byte;

	for (index = first; index < stop; index++) {
		/* tmpfs has no readahead: its pages are in memory, or in swap. */
		if ((index - first) % READAHEAD_CHUNK_PAGES == 0 && !shmem_mapping(mapping))
			start_readahead(mapping, file, index,
					min(stop - index, READAHEAD_CHUNK_PAGES));
		if (build_id_cache_read(inode, file, (loff_t)index << PAGE_SHIFT, &byte, 1))
			break;
	}
}
