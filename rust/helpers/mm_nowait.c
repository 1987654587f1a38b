// SPDX-License-Identifier: GPL-2.0

#include <linux/mm.h>

__rust_helper bool rust_helper_vma_lookup_once(struct mm_struct *mm, unsigned long addr,
					       void **vma)
{
	return mtree_load_once(&mm->mm_mt, addr, vma);
}

/* Tell lockdep that another context will unlock. */
__rust_helper void rust_helper_mmap_read_disown(struct mm_struct *mm)
{
	rwsem_release(&mm->mmap_lock.dep_map, _RET_IP_);
}

__rust_helper bool rust_helper_mmap_read_unlock_unless_contended(struct mm_struct *mm)
{
	if (!up_read_unless_contended(&mm->mmap_lock))
		return false;
	__mmap_lock_trace_released(mm, false);
	return true;
}

__rust_helper void rust_helper_mmap_read_unlock_non_owner(struct mm_struct *mm)
{
	mmap_read_unlock_non_owner(mm);
}

__rust_helper bool rust_helper_mmap_lock_speculate_try_begin(struct mm_struct *mm,
							     unsigned int *seq)
{
	return mmap_lock_speculate_try_begin(mm, seq);
}
