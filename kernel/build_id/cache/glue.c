// SPDX-License-Identifier: GPL-2.0
/*
 * The build ID cache's dealings with the VFS, and its sysctl.
 */
#include <linux/build_id_cache.h>
#include <linux/export.h>
#include <linux/filemap_peek.h>
#include <linux/highmem.h>
#include <linux/memcontrol.h>
#include <linux/pagemap.h>
#include <linux/sched/mm.h>
#include <linux/shmem_fs.h>
#include <linux/sysctl.h>

bool build_id_cache_allowed(const struct inode *inode)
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
	build_id_cache_distrust(mapping->host);
}
EXPORT_SYMBOL_GPL(mapping_set_diverged);

void build_id_cache_watch(struct inode *inode)
{
	guard(spinlock)(&inode->i_lock);
	WRITE_ONCE(inode->i_opflags, inode->i_opflags | IOP_BUILD_ID);
}

/* get_write_access() is inlined into modules, and Rust cannot export to them. */
void __inode_forget_build_id(const struct inode *inode)
{
	build_id_cache_forget(inode);
}
EXPORT_SYMBOL(__inode_forget_build_id);

/* Returns current's memory cgroup with a reference, or NULL. Makes one try, for any context. */
struct mem_cgroup *build_id_cache_get_memcg(void)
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

struct mem_cgroup *build_id_cache_set_memcg(struct mem_cgroup *memcg)
{
	return set_active_memcg(memcg);
}

void build_id_cache_put_memcg(struct mem_cgroup *memcg)
{
	mem_cgroup_put(memcg);
}

bool build_id_cache_is_local(const struct inode *inode)
{
	return inode->i_sb->s_type->fs_flags & FS_CACHE_BUILD_ID;
}

/* May a worker call build_id_cache_read() on these? @file can be NULL. Any context. */
bool build_id_cache_can_read(struct inode *inode, struct file *file)
{
	struct address_space *mapping = &inode->i_data;

	/* Keeping a writer's file open would make an execve() fail with ETXTBSY. */
	if (!build_id_cache_is_local(inode) && (!file || file->f_mode & FMODE_WRITER))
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

/* Returns NULL for a hole that has no folio. */
static struct folio *read_inode_folio(struct inode *inode, struct file *file, pgoff_t index)
{
	struct address_space *mapping = &inode->i_data;
	struct folio *folio;
	int err;

	if (shmem_mapping(mapping)) {
		err = shmem_get_folio(inode, index, 0, &folio, SGP_READ);
		if (err)
			return ERR_PTR(err);
		if (folio)
			folio_unlock(folio);
		return folio;
	}

	filemap_invalidate_lock_shared(mapping);
	folio = read_folio_without_oom(mapping, file, index);
	filemap_invalidate_unlock_shared(mapping);
	return folio;
}

/* @file may be NULL on a file system with FS_CACHE_BUILD_ID. */
int build_id_cache_read(struct inode *inode, struct file *file, loff_t pos, u8 *buf, size_t len)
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

#ifdef CONFIG_SYSCTL
static int cache_enabled = 1;
static DEFINE_MUTEX(cache_enabled_mutex);	/* Held until a change has taken effect */

static int proc_build_id_cache(const struct ctl_table *table, int write, void *buffer,
			       size_t *lenp, loff_t *ppos)
{
	int err;

	guard(mutex)(&cache_enabled_mutex);
	err = proc_dointvec_minmax(table, write, buffer, lenp, ppos);
	if (!err && write)
		build_id_cache_enable(cache_enabled);
	return err;
}

static const struct ctl_table cache_sysctls[] = {
	{
		.procname	= "build_id_cache",
		.data		= &cache_enabled,
		.maxlen		= sizeof(cache_enabled),
		.mode		= 0644,
		.proc_handler	= proc_build_id_cache,
		.extra1		= SYSCTL_ZERO,
		.extra2		= SYSCTL_ONE,
	},
};

static int __init cache_sysctl_init(void)
{
	register_sysctl_init("kernel", cache_sysctls);
	return 0;
}
late_initcall(cache_sysctl_init);
#endif /* CONFIG_SYSCTL */
