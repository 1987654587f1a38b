/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Hooks for the cache of build IDs; see Documentation/bpf/build_id/cache.rst.
 * The hook for writers, inode_forget_build_id(), is in <linux/fs.h>.
 */
#ifndef _LINUX_BUILD_ID_CACHE_H
#define _LINUX_BUILD_ID_CACHE_H

#include <linux/fs.h>
#include <linux/mm.h>

/* Defined and documented in kernel/build_id/cache/ffi.rs */
void build_id_cache_fill(struct inode *inode);
void build_id_cache_forget(const struct inode *inode);
void build_id_cache_flush(const struct super_block *sb);
void build_id_cache_enable(bool on);
void build_id_cache_distrust(const struct inode *inode);

/* Defined in kernel/build_id/cache/glue.c */
bool build_id_cache_allowed(const struct inode *inode);
void build_id_cache_watch(struct inode *inode);
bool build_id_cache_is_local(const struct inode *inode);
bool build_id_cache_can_read(struct inode *inode, struct file *file);
int build_id_cache_read(struct inode *inode, struct file *file, loff_t pos, u8 *buf, size_t len);
struct mem_cgroup *build_id_cache_get_memcg(void);
struct mem_cgroup *build_id_cache_set_memcg(struct mem_cgroup *memcg);
void build_id_cache_put_memcg(struct mem_cgroup *memcg);

#ifdef CONFIG_INODE_BUILD_ID
void mapping_set_diverged(struct address_space *mapping);
#else
static inline void mapping_set_diverged(struct address_space *mapping) { }
#endif

/* A VMA was just mapped. */
static inline void build_id_cache_mmap(const struct vm_area_struct *vma)
{
	if (IS_ENABLED(CONFIG_INODE_BUILD_ID) && vma->vm_flags & VM_EXEC && vma->vm_file)
		build_id_cache_fill(file_inode(vma->vm_file));
}

/* The last file of @sb is closed, and its inodes are about to go. */
static inline void build_id_cache_shutdown_super(const struct super_block *sb)
{
	if (IS_ENABLED(CONFIG_INODE_BUILD_ID) && sb->s_type->fs_flags & FS_CACHE_BUILD_ID)
		build_id_cache_flush(sb);
}

#endif /* _LINUX_BUILD_ID_CACHE_H */
