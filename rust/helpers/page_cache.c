// SPDX-License-Identifier: GPL-2.0

#include <linux/highmem.h>
#include <linux/pagemap.h>
#include <linux/secretmem.h>

__rust_helper bool rust_helper_mapping_is_secret(struct address_space *mapping)
{
	return secretmem_mapping(mapping) || mapping_inaccessible(mapping);
}

__rust_helper struct folio *rust_helper_filemap_get_folio(struct address_space *mapping,
							  pgoff_t index)
{
	struct folio *folio = filemap_get_folio(mapping, index);

	return IS_ERR(folio) ? NULL : folio;
}

/*
 * One round of filemap_get_entry(). If the folio was reused before the reference
 * was taken, it is still returned, since the caller may be unable to put it here.
 */
__rust_helper struct folio *rust_helper_filemap_try_get_folio(struct address_space *mapping,
							      pgoff_t index, bool *in_mapping)
{
	XA_STATE(xas, &mapping->i_pages, index);
	struct folio *folio;

	guard(rcu)();
	folio = xas_load(&xas);
	if (!folio || xa_is_internal(folio) || xa_is_value(folio) || !folio_try_get(folio))
		return NULL;

	*in_mapping = folio == xas_reload(&xas);
	return folio;
}

__rust_helper bool rust_helper_folio_is_readable(struct folio *folio,
						 struct address_space *mapping, pgoff_t index)
{
	return folio_test_uptodate(folio) && READ_ONCE(folio->mapping) == mapping &&
	       index - folio->index < folio_nr_pages(folio) &&
	       !folio_contain_hwpoisoned_page(folio);
}

/* The range must not cross a page boundary. */
__rust_helper void rust_helper_folio_read_page(struct folio *folio, pgoff_t index, size_t offset,
					       void *to, size_t len)
{
	const char *from = kmap_local_page(folio_file_page(folio, index));

	memcpy(to, from + offset, len);
	kunmap_local(from);
}

/*
 * folio_maybe_dma_pinned() is also true of a small folio that is mapped 1,024
 * times. Half the bias leaves room for mappings that come and go meanwhile.
 */
__rust_helper bool rust_helper_folio_likely_dma_pinned(struct folio *folio)
{
	bool pinned = folio_maybe_dma_pinned(folio) &&
		      (folio_has_pincount(folio) ||
		       folio_ref_count(folio) - folio_mapcount(folio) >=
		       (int)GUP_PIN_COUNTING_BIAS / 2);

	/* The content is read next, and must include what was stored before an unpin. */
	smp_rmb();
	return pinned;
}

__rust_helper bool rust_helper_folio_put_unless_last(struct folio *folio)
{
	return atomic_add_unless(&folio->_refcount, -1, 1);
}

__rust_helper void rust_helper_folio_put(struct folio *folio)
{
	folio_put(folio);
}
