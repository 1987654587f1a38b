/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Looking at the page cache from any context, NMI included.
 */
#ifndef _LINUX_FILEMAP_PEEK_H
#define _LINUX_FILEMAP_PEEK_H

#include <linux/pagemap.h>

bool filemap_may_peek(struct inode *inode);
struct folio *filemap_peek_folio(struct address_space *mapping, pgoff_t index, bool *usable);
bool folio_has_file_page(struct folio *folio, struct address_space *mapping, pgoff_t index);
bool folio_may_get_dma(struct folio *folio, struct address_space *mapping);

/* A VMA was just mapped. */
static inline void filemap_peek_mmap(const struct vm_area_struct *vma)
{
	if (IS_ENABLED(CONFIG_RUST) && vma_is_shared_maywrite(vma) && vma->vm_file &&
	    !test_bit(AS_WAS_MAPPED_WRITABLE, &vma->vm_file->f_mapping->flags))
		set_bit(AS_WAS_MAPPED_WRITABLE, &vma->vm_file->f_mapping->flags);
}

#endif /* _LINUX_FILEMAP_PEEK_H */
