/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _LINUX_USER_PEEK_H
#define _LINUX_USER_PEEK_H

struct folio;
struct mm_struct;

struct folio *user_peek_folio(struct mm_struct *mm, unsigned long addr, const void **content);

#endif /* _LINUX_USER_PEEK_H */
