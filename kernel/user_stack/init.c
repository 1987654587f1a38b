// SPDX-License-Identifier: GPL-2.0
/*
 * Starts the crate.
 */
#include <linux/build_id_rust.h>
#include <linux/init.h>
#include <linux/mm.h>

static int __init user_stack_start(void)
{
	int err = user_stack_init(totalram_pages());

	if (err)
		pr_err("user_stack: cannot start (%d); stacks may have raw addresses\n", err);
	return err;
}
subsys_initcall(user_stack_start);
