// SPDX-License-Identifier: GPL-2.0
/*
 * Brings unwind tables into the page cache. No program touches them, and a
 * sample cannot wait, so the task reads them on its way back to user space.
 * There it has the struct file that 9p, NFS and FUSE need.
 */
#include <linux/build_id_cache.h>
#include <linux/export.h>
#include <linux/file.h>
#include <linux/filemap_peek.h>
#include <linux/fs_peek.h>
#include <linux/sched/signal.h>
#include <linux/shmem_fs.h>
#include <linux/sizes.h>
#include <linux/task_work.h>
#include <linux/unwind_eh_frame.h>

/* Nothing tells when the last BPF program that unwinds is gone. */
#define IN_USE_FOR		(600 * HZ)
#define READAHEAD_CHUNK_PAGES	(SZ_2M / PAGE_SIZE)

static u64 in_use_until __read_mostly;

/* A BPF program that unwinds is being loaded, or has run. Safe in any context. */
void unwind_eh_frame_note_use(void)
{
	u64 until = get_jiffies_64() + IN_USE_FOR;

	/* Every sample comes here, so leave the cache line clean for a second. */
	if (until - READ_ONCE(in_use_until) > HZ)
		WRITE_ONCE(in_use_until, until);
}

static bool in_use(void)
{
	return unwind_eh_frame_enabled() || time_is_after_jiffies64(READ_ONCE(in_use_until));
}

/* From now on, a writer or the removal of a folio calls unwind_eh_frame_forget(). */
static void watch(struct inode *inode)
{
	struct address_space *mapping = &inode->i_data;

	if (test_bit(AS_UNWIND_RULES, &mapping->flags))
		return;

	build_id_cache_watch(inode);
	/* Pairs with the increment in get_write_access(), as in Cache::begin_fill(). */
	smp_mb();

	/* Each removal of a folio is either over, or sees the flag. */
	xa_lock_irq(&mapping->i_pages);
	set_bit(AS_UNWIND_RULES, &mapping->flags);
	xa_unlock_irq(&mapping->i_pages);
}

/*
 * Will unwind_eh_frame_forget() be called before what is read from @inode after
 * this call can change? Safe in any context.
 */
bool unwind_eh_frame_is_watched(const struct inode *inode)
{
	bool watched = test_bit_acquire(AS_UNWIND_RULES, &inode->i_data.flags) &&
		       !test_bit(AS_DIVERGED, &inode->i_data.flags) &&
		       !inode_may_have_writer(inode);

	/* Pairs with the barrier in put_write_access(). */
	smp_rmb();
	return watched;
}

/* For FUSE, since Rust cannot export to modules. */
void __unwind_eh_frame_folio_changed(const struct address_space *mapping)
{
	unwind_eh_frame_forget(mapping->host);
}
EXPORT_SYMBOL_GPL(__unwind_eh_frame_folio_changed);

/* Starts reading the bytes from @start up to @end, which are within the file. */
void unwind_eh_frame_readahead(struct file *file, u64 start, u64 end, bool wait)
{
	struct address_space *mapping = file->f_mapping;
	pgoff_t first = start >> PAGE_SHIFT, stop = DIV_ROUND_UP(end, PAGE_SIZE), index;
	struct file_ra_state ra = {};
	u8 byte;

	/* tmpfs has no readahead: its pages are in memory, or in swap. */
	if (shmem_mapping(mapping)) {
		wait = READ_ONCE(SHMEM_I(mapping->host)->swapped);
	} else {
		/* Not fadvise(), which does nothing on a 9p mount without a cache. */
		for (index = first; index < stop && !fatal_signal_pending(current);
		     index += READAHEAD_CHUNK_PAGES) {
			DEFINE_READAHEAD(ractl, file, &ra, mapping, index);
			unsigned long pages = min(stop - index, READAHEAD_CHUNK_PAGES);

			filemap_invalidate_lock_shared(mapping);
			page_cache_ra_unbounded(&ractl, pages, 0);
			filemap_invalidate_unlock_shared(mapping);
			cond_resched();
		}
	}

	for (index = first; wait && index < stop && !fatal_signal_pending(current); index++) {
		if (build_id_cache_read(mapping->host, file, (loff_t)index << PAGE_SHIFT, &byte, 1))
			break;
		cond_resched();
	}
}

static bool has_readable_pages(struct file *file)
{
	struct inode *inode = file_inode(file);
	struct address_space *mapping = file->f_mapping;

	return mapping == &inode->i_data && filemap_may_peek(inode) && !IS_DAX(inode) &&
	       (shmem_mapping(mapping) || mapping->a_ops->read_folio);
}

/* Returns the first executable file from *@addr up to @last, and moves *@addr past its VMA. */
static struct file *get_next_code_file(unsigned long *addr, unsigned long last)
{
	struct mm_struct *mm = current->mm;
	struct vm_area_struct *vma;
	struct file *file = NULL;
	struct vma_iterator vmi;

	if (*addr > last || mmap_read_lock_killable(mm))
		return NULL;

	vma_iter_init(&vmi, mm, *addr);
	for_each_vma_range(vmi, vma, last + 1) {
		if ((vma->vm_flags & (VM_EXEC | VM_IO | VM_PFNMAP)) == VM_EXEC && vma->vm_file &&
		    has_readable_pages(vma->vm_file)) {
			file = get_file(vma->vm_file);
			*addr = vma->vm_end;
			break;
		}
	}
	mmap_read_unlock(mm);
	return file;
}

static void read_tables(unsigned long addr, unsigned long last, bool wait)
{
	struct file *file;

	while ((file = get_next_code_file(&addr, last))) {
		watch(file_inode(file));
		unwind_eh_frame_read_tables(file, wait);
		fput(file);
	}
}

static void read_requested_tables(struct callback_head *work)
{
	struct unwind_table_request *request = &current->unwind_tables;

	if (current->mm && !(current->flags & PF_EXITING))
		read_tables(READ_ONCE(request->first), READ_ONCE(request->last), false);

	/* Not earlier: a sample taken during a read that fails would queue this for ever. */
	clear_bit_unlock(0, &request->queued);
}

/* An interrupt may get in between and have its address lost. Its next sample asks again. */
static void request_tables(unsigned long addr, enum task_work_notify_mode notify)
{
	struct unwind_table_request *request = &current->unwind_tables;

	if (test_and_set_bit_lock(0, &request->queued)) {
		WRITE_ONCE(request->first, min(addr, READ_ONCE(request->first)));
		WRITE_ONCE(request->last, max(addr, READ_ONCE(request->last)));
		return;
	}

	WRITE_ONCE(request->first, addr);
	WRITE_ONCE(request->last, addr);
	init_task_work(&request->work, read_requested_tables);
	/* This fails only in a task that is exiting. */
	task_work_add(current, &request->work, notify);
}

/* Asks for the tables of the file at @addr. Any context, with preemption disabled. */
void unwind_eh_frame_request_tables(unsigned long addr)
{
	request_tables(addr, TWA_NMI_CURRENT);
}

/* Reads the tables that current has asked for. Returns false if there are none. */
bool unwind_eh_frame_await_tables(void)
{
	struct unwind_table_request *request = &current->unwind_tables;

	/* No signal would wake a task that is exiting. */
	if (!test_bit(0, &request->queued) || current->flags & PF_EXITING)
		return false;

	read_tables(READ_ONCE(request->first), READ_ONCE(request->last), true);
	return true;
}

void __unwind_eh_frame_mmap(const struct vm_area_struct *vma)
{
	watch(file_inode(vma->vm_file));
	if (in_use() && vma->vm_mm == current->mm && is_user_task(current))
		request_tables(vma->vm_start, TWA_RESUME);
}
