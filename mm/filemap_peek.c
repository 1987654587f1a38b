// SPDX-License-Identifier: GPL-2.0
/*
 * Looking at the page cache from any context, NMI included.
 */
#include <linux/filemap_peek.h>
#include <linux/secretmem.h>

/* Is @inode a regular file whose own pages, in i_data, the kernel may read? */
bool filemap_may_peek(struct inode *inode)
{
	return S_ISREG(READ_ONCE(inode->i_mode)) && !secretmem_mapping(&inode->i_data) &&
	       !mapping_inaccessible(&inode->i_data);
}

/* Does @folio, to which the caller holds a reference, have the content of page @index? */
bool folio_has_file_page(struct folio *folio, struct address_space *mapping, pgoff_t index)
{
	return folio_test_uptodate(folio) && READ_ONCE(folio->mapping) == mapping &&
	       index - folio->index < folio_nr_pages(folio) &&
	       !folio_contain_hwpoisoned_page(folio);
}

/**
 * filemap_peek_folio - one round of filemap_get_entry()
 * @mapping: the page cache to search
 * @index: the page to find
 * @usable: set to whether the folio that is returned has that page's content
 *
 * A folio that turns out to be of no use is returned all the same, since the
 * caller may be unable to drop the last reference where it is.
 *
 * Return: A folio with a reference, or %NULL.
 */
struct folio *filemap_peek_folio(struct address_space *mapping, pgoff_t index, bool *usable)
{
	XA_STATE(xas, &mapping->i_pages, index);
	struct folio *folio;

	guard(rcu)();
	folio = xas_load(&xas);
	if (!folio || xa_is_internal(folio) || xa_is_value(folio) || !folio_try_get(folio))
		return NULL;

	*usable = folio == xas_reload(&xas) && folio_has_file_page(folio, mapping, index);
	return folio;
}

static bool folio_likely_dma_pinned(struct folio *folio)
{
	/*
	 * folio_maybe_dma_pinned() is also true of a small folio that is mapped 1,024
	 * times. Half the bias leaves room for mappings that come and go meanwhile.
	 */
	return folio_maybe_dma_pinned(folio) &&
	       (folio_has_pincount(folio) ||
		folio_ref_count(folio) - folio_mapcount(folio) >= (int)GUP_PIN_COUNTING_BIAS / 2);
}

/* The caller has one reference, and a batch holds one to a folio that is not on the LRU yet. */
static bool folio_has_stray_refs(struct folio *folio)
{
	int batched = !folio_test_lru(folio);

	return folio_ref_count(folio) > folio_expected_ref_count(folio) + 1 + batched;
}

/**
 * folio_may_get_dma - check whether I/O may still store into a folio
 * @folio: a folio to which the caller holds one reference
 * @mapping: the page cache in which it was found
 *
 * A direct read into a shared mapping can end after that mapping and its file
 * are gone. Most hold a pin meanwhile, but those from NFS and Ceph hold a plain
 * reference.
 *
 * Return: True if so, and sometimes when another task is only looking at the folio.
 */
bool folio_may_get_dma(struct folio *folio, struct address_space *mapping)
{
	bool busy = folio_likely_dma_pinned(folio) ||
		    (test_bit(AS_WAS_MAPPED_WRITABLE, &mapping->flags) &&
		     folio_has_stray_refs(folio));

	/* The content is read next, and must include what was stored before an unpin. */
	smp_rmb();
	return busy;
}
