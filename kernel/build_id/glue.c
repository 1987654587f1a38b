// SPDX-License-Identifier: GPL-2.0
/*
 * Starts the build ID lookup.
 */
#include <linux/build_id_rust.h>
#include <linux/init.h>
#include <linux/mm.h>
#include <linux/sched.h>

const void * __weak arch_vma_vdso_image(const struct vm_area_struct *vma)
{
	return NULL;
}

/* A waker may write another bit of the same word, which Rust would count as a data race. */
bool notrace build_id_user_regs_are_stale(void)
{
	return current->stale_user_regs;
}

static int __init build_id_start(void)
{
	int err = build_id_init(totalram_pages());

	if (err)
		pr_err("build_id: cannot start (%d); stacks may have raw addresses\n", err);
	return err;
}
subsys_initcall(build_id_start);
