// SPDX-License-Identifier: GPL-2.0
/*
 * Starts the build ID lookup, and gives it its files in debugfs.
 */
#include <linux/build_id_rust.h>
#include <linux/debugfs.h>
#include <linux/init.h>
#include <linux/mm.h>
#include <linux/seq_file.h>

const void * __weak arch_vma_vdso_image(const struct vm_area_struct *vma)
{
	return NULL;
}

static int stats_show(struct seq_file *m, void *unused)
{
	build_id_show_stats(m);
	return 0;
}
DEFINE_SHOW_ATTRIBUTE(stats);

static int vma_lock_get(void *unused, u64 *value)
{
	*value = build_id_vma_lock();
	return 0;
}

static int vma_lock_set(void *unused, u64 value)
{
	if (value > 1)
		return -EINVAL;
	build_id_set_vma_lock(value);
	return 0;
}
DEFINE_DEBUGFS_ATTRIBUTE(vma_lock_fops, vma_lock_get, vma_lock_set, "%llu\n");

static int __init build_id_start(void)
{
	int err = build_id_init(totalram_pages());
	struct dentry *dir;

	if (err) {
		pr_err("build_id: cannot start (%d); stacks will have raw addresses\n", err);
		return err;
	}

	dir = debugfs_create_dir("build_id", NULL);
	debugfs_create_file("stats", 0400, dir, NULL, &stats_fops);
	debugfs_create_file_unsafe("vma_lock", 0600, dir, NULL, &vma_lock_fops);
	return 0;
}
subsys_initcall(build_id_start);
