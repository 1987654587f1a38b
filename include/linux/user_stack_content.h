/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The file hooks of kernel/user_stack/, and its page cache reads; see
 * Documentation/bpf/build_id/cache.rst. The hook for writers,
 * inode_forget_build_id(), is in <linux/fs.h>.
 */
#ifndef _LINUX_USER_STACK_CONTENT_H
#define _LINUX_USER_STACK_CONTENT_H

#include <linux/pagemap.h>

/* Defined and documented in kernel/user_stack/hooks.rs */
void user_stack_file_mapped(struct file *file);
void user_stack_content_changed(const struct inode *inode);
void user_stack_forget_inode(const struct inode *inode);
void user_stack_flush_reads(const struct super_block *sb);
void build_id_cache_enable(bool on);

/* Defined in kernel/user_stack/content/watch.c */
bool user_stack_content_is_stable(const struct inode *inode);
void user_stack_watch(struct inode *inode);

/* Defined in kernel/user_stack/content/read.c */
bool user_stack_can_read(struct inode *inode, struct file *file);
int user_stack_read(struct inode *inode, struct file *file, loff_t pos, u8 *buf, size_t len);
void user_stack_readahead(struct inode *inode, struct file *file, pgoff_t index, pgoff_t pages);
bool user_stack_get_read_only_super(struct super_block *sb);
struct mem_cgroup *user_stack_get_memcg(void);
struct mem_cgroup *user_stack_set_memcg(struct mem_cgroup *memcg);
void user_stack_put_memcg(struct mem_cgroup *memcg);

#ifdef CONFIG_INODE_BUILD_ID
void mapping_set_diverged(struct address_space *mapping);
#else
static inline void mapping_set_diverged(struct address_space *mapping) { }
#endif

/* A VMA was just mapped. */
static inline void user_stack_mmap(const struct vm_area_struct *vma)
{
	struct file *file = vma->vm_file;

	if (!IS_ENABLED(CONFIG_INODE_BUILD_ID) || !file)
		return;
	if (vma_is_shared_maywrite(vma) &&
	    !test_bit(AS_WAS_MAPPED_WRITABLE, &file->f_mapping->flags))
		set_bit(AS_WAS_MAPPED_WRITABLE, &file->f_mapping->flags);
	if (vma->vm_flags & VM_EXEC)
		user_stack_file_mapped(file);
}

/* The last file of @sb is closed, and its inodes are about to go. */
static inline void user_stack_shutdown_super(const struct super_block *sb)
{
	if (IS_ENABLED(CONFIG_INODE_BUILD_ID) && sb->s_type->fs_flags & FS_CACHE_BUILD_ID)
		user_stack_flush_reads(sb);
}

#endif /* _LINUX_USER_STACK_CONTENT_H */
