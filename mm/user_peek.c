// SPDX-License-Identifier: GPL-2.0
/*
 * Looking at the pages of another process, with no lock and no page fault.
 */
#include <linux/mm.h>
#include <linux/mmu_context.h>
#include <linux/set_memory.h>
#include <linux/user_peek.h>

/* As for GUP-fast: page tables that are freed after an IPI to the mm's own CPUs would not do. */
static_assert(IS_ENABLED(CONFIG_MMU_GATHER_RCU_TABLE_FREE));

static struct page *pte_level_page(pmd_t pmd, unsigned long addr)
{
	pte_t *ptep = pte_offset_map(&pmd, addr);
	pte_t pte;

	if (!ptep)
		return NULL;
	pte = ptep_get_lockless(ptep);
	pte_unmap(ptep);
	if (pte_protnone(pte) || !pte_access_permitted(pte, false) ||
	    (pte_special(pte) && !is_zero_pfn(pte_pfn(pte))))
		return NULL;
	return pte_page(pte);
}

/* Returns the ordinary page that user space can read at @addr, or NULL. Interrupts are off. */
static struct page *mapped_page(struct mm_struct *mm, unsigned long addr)
{
	pgd_t *pgdp = pgd_offset(mm, addr), pgd = pgdp_get(pgdp);
	p4d_t *p4dp, p4d;
	pud_t *pudp, pud;
	pmd_t pmd;

	if (pgd_none(pgd))
		return NULL;
	p4dp = p4d_offset_lockless(pgdp, pgd, addr);
	p4d = p4dp_get(p4dp);
	if (!p4d_present(p4d))
		return NULL;
	pudp = pud_offset_lockless(p4dp, p4d, addr);
	pud = pudp_get(pudp);
	if (!pud_present(pud))
		return NULL;
	if (pud_leaf(pud)) {
		if (!pud_access_permitted(pud, false) || pud_special(pud))
			return NULL;
		return pud_page(pud) + ((addr & ~PUD_MASK) >> PAGE_SHIFT);
	}
	pmd = pmdp_get_lockless(pmd_offset_lockless(pudp, pud, addr));
	if (!pmd_present(pmd))
		return NULL;
	if (!pmd_leaf(pmd))
		return pte_level_page(pmd, addr);
	if (pmd_protnone(pmd) || !pmd_access_permitted(pmd, false) ||
	    (pmd_special(pmd) && !is_huge_zero_pmd(pmd)))
		return NULL;
	return pmd_page(pmd) + ((addr & ~PMD_MASK) >> PAGE_SHIFT);
}

/* Secret memory is not in the direct map. */
static bool kernel_may_read(struct folio *folio, struct page *page)
{
	return !folio_is_zone_device(folio) && !folio_contain_hwpoisoned_page(folio) &&
	       kernel_page_present(page);
}

/**
 * user_peek_folio - like get_user_page_fast_only(), for any address space
 * @mm: an address space that has users
 * @addr: any address, with or without a tag
 * @content: set to the kernel's address of the page at @addr, or to %NULL
 *
 * A folio that turns out to be of no use is returned all the same, since the
 * caller may be unable to drop the last reference where it is.
 *
 * Context: Any. It never waits.
 * Return: A folio with a reference, which keeps @content valid, or %NULL.
 */
struct folio *user_peek_folio(struct mm_struct *mm, unsigned long addr, const void **content)
{
	struct folio *folio;
	struct page *page;

	*content = NULL;
	addr &= mm_untag_mask(mm);
	if (addr >= TASK_SIZE_MAX)
		return NULL;

	/* This keeps the page tables from being freed: see gup_fast(). */
	guard(irqsave)();
	page = mapped_page(mm, addr);
	if (!page)
		return NULL;
	folio = page_folio(page);
	if (!folio_try_get(folio))
		return NULL;

	/* Until then, the page could be freed and reused, or its folio split. */
	if (mapped_page(mm, addr) != page || page_folio(page) != folio)
		return folio;

	/* A secret page that has been unmapped meanwhile is back in the direct map. */
	if (kernel_may_read(folio, page) && mapped_page(mm, addr) == page)
		*content = page_address(page);
	return folio;
}
