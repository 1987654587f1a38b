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

#endif /* _LINUX_FILEMAP_PEEK_H */
