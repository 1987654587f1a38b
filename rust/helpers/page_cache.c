// SPDX-License-Identifier: GPL-2.0

#include <linux/highmem.h>
#include <linux/pagemap.h>

__rust_helper struct folio *rust_helper_filemap_get_folio(struct address_space *mapping,
							  pgoff_t index)
{
	return filemap_get_folio(mapping, index);
}

/* Returns NULL for a page in high memory. */
__rust_helper const void *rust_helper_folio_file_page_address(struct folio *folio, pgoff_t index)
{
	return folio_test_highmem(folio) ? NULL : page_address(folio_file_page(folio, index));
}

__rust_helper void rust_helper_memcpy_from_file_page(void *to, struct folio *folio, pgoff_t index,
						     size_t offset, size_t len)
{
	memcpy_from_page(to, folio_file_page(folio, index), offset, len);
}

__rust_helper bool rust_helper_folio_put_unless_last(struct folio *folio)
{
	return atomic_add_unless(&folio->_refcount, -1, 1);
}

__rust_helper void rust_helper_folio_put(struct folio *folio)
{
	folio_put(folio);
}
