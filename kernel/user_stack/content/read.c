// SPDX-License-Identifier: GPL-2.0
/*
 * Page cache reads for the background reader.
 */
#include <linux/cred.h>
#include <linux/filemap_peek.h>
#include <linux/highmem.h>
#include <linux/memcontrol.h>
#include <linux/sched/mm.h>
#include <linux/shmem_fs.h>
#include <linux/user_stack_content.h>

/* Returns current's memory cgroup with a reference, or NULL. Makes one try, for any context. */
struct mem_cgroup *user_stack_get_memcg(void)
{
#ifdef CONFIG_MEMCG
	struct mem_cgroup *memcg;

	guard(rcu)();
	memcg = mem_cgroup_disabled() ? NULL : mem_cgroup_from_task(current);
	if (memcg && css_tryget(&memcg->css))
		return memcg;
#endif
	return NULL;
}

struct mem_cgroup *user_stack_set_memcg(struct mem_cgroup *memcg)
{
	return set_active_memcg(memcg);
}

void user_stack_put_memcg(struct mem_cgroup *memcg)
{
	mem_cgroup_put(memcg);
}

/* May a worker call user_stack_read() on these? @file can be NULL. Any context. */
bool user_stack_can_read(struct inode *inode, struct file *file)
{
	struct address_space *mapping = &inode->i_data;

	/* Keeping a writer's file open would make an execve() fail with ETXTBSY. */
	if (!(inode->i_sb->s_type->fs_flags & FS_CACHE_BUILD_ID) &&
	    (!file || file->f_mode & FMODE_WRITER))
		return false;

	return (!file || file->f_mapping == mapping) && filemap_may_peek(inode) &&
	       !IS_DAX(inode) && (shmem_mapping(mapping) || mapping->a_ops->read_folio);
}

static struct folio *read_folio_without_oom(struct address_space *mapping, struct file *file,
					    pgoff_t index)
{
	gfp_t gfp = mapping_gfp_mask(mapping) | __GFP_NORETRY | __GFP_NOWARN;
	struct folio *placed, *folio;

	/* Nothing that a profiler wants is worth an OOM kill in the cgroup that is charged. */
	placed = __filemap_get_folio(mapping, index, FGP_CREAT | FGP_FOR_MMAP, gfp);
	if (IS_ERR(placed))
		return placed;

	/* A wait that is killable is not reported as a hung task when the storage stalls. */
	folio_wait_locked_killable(placed);
	folio = read_mapping_folio(mapping, index, file);
	folio_put(placed);
	return folio;
}

/* One without ->sync_fs() has nothing to write back, even if it is remounted meanwhile. */
bool user_stack_get_read_only_super(struct super_block *sb)
{
	return sb_rdonly(sb) && !sb->s_op->sync_fs && atomic_inc_not_zero(&sb->s_active);
}

/* Reads that are queued would delay the file system's shutdown, so they give up. */
static bool is_being_unmounted(const struct inode *inode)
{
	return !READ_ONCE(inode->i_sb->s_mounts);
}

/* A FUSE in a user namespace refuses a worker's own credentials. */
static const struct cred *cred_for(const struct file *file)
{
	return file ? file->f_cred : current_cred();
}

/* Starts reading @pages pages. Not fadvise(), which does nothing on 9p without a cache. */
void user_stack_readahead(struct inode *inode, struct file *file, pgoff_t index, pgoff_t pages)
{
	struct address_space *mapping = &inode->i_data;
	struct file_ra_state ra = {};
	DEFINE_READAHEAD(ractl, file, &ra, mapping, index);

	/* tmpfs has no readahead: its pages are in memory, or in swap. */
	if (shmem_mapping(mapping) || is_being_unmounted(inode))
		return;

	filemap_invalidate_lock_shared(mapping);
	scoped_with_creds(cred_for(file))
		page_cache_ra_unbounded(&ractl, pages, 0);
	filemap_invalidate_unlock_shared(mapping);
}

/* Returns NULL for a hole that has no folio. */
static struct folio *read_inode_folio(struct inode *inode, struct file *file, pgoff_t index)
{
	struct address_space *mapping = &inode->i_data;
	struct folio *folio;
	int err;

	if (is_being_unmounted(inode))
		return ERR_PTR(-ESHUTDOWN);

	if (shmem_mapping(mapping)) {
		err = shmem_get_folio(inode, index, 0, &folio, SGP_READ);
		if (err)
			return ERR_PTR(err);
		if (folio)
			folio_unlock(folio);
		return folio;
	}

	folio = filemap_get_folio(mapping, index);
	if (!IS_ERR(folio)) {
		if (folio_test_uptodate(folio))
			return folio;
		folio_put(folio);
	}

	/* Some ->read_folio() wait uninterruptibly. After readahead, the wait is killable. */
	user_stack_readahead(inode, file, index, 1);

	filemap_invalidate_lock_shared(mapping);
	scoped_with_creds(cred_for(file))
		folio = read_folio_without_oom(mapping, file, index);
	filemap_invalidate_unlock_shared(mapping);

	/* Readahead would skip the folio that a failed read leaves. */
	if (IS_ERR(folio))
		invalidate_mapping_pages(mapping, index, index);
	return folio;
}

/* @file may be NULL on a file system with FS_CACHE_BUILD_ID. */
int user_stack_read(struct inode *inode, struct file *file, loff_t pos, u8 *buf, size_t len)
{
	while (len) {
		size_t part = min(len, PAGE_SIZE - offset_in_page(pos));
		struct folio *folio = read_inode_folio(inode, file, pos >> PAGE_SHIFT);

		if (IS_ERR(folio))
			return PTR_ERR(folio);
		if (folio && folio_contain_hwpoisoned_page(folio)) {
			folio_put(folio);
			return -EHWPOISON;
		}
		if (folio) {
			memcpy_from_folio(buf, folio, offset_in_folio(folio, pos), part);
			folio_put(folio);
		} else {
			memset(buf, 0, part);
		}
		pos += part;
		buf += part;
		len -= part;
		cond_resched();
	}
	return 0;
}
