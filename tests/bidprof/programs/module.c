// SPDX-License-Identifier: GPL-2.0
/* A kernel module that works in the function WORK whenever its parameter is written. */
#define INCLUDE_VERMAGIC
#include <linux/module.h>
#include <linux/vermagic.h>

static int WORK(const char *text, const struct kernel_param *unused)
{
	for (long i = 0; i < 10000000; i++)
		barrier();
	return 0;
}

static const struct kernel_param_ops on_write = { .set = WORK };
module_param_cb(work, &on_write, NULL, 0200);
MODULE_DESCRIPTION("Gives bidprof something to sample");
MODULE_LICENSE("GPL");

static void unload(void)
{
}

/* The test kernel's tree is not set up for modpost, which adds these. */
MODULE_INFO(vermagic, VERMAGIC_STRING);
MODULE_INFO(name, KBUILD_MODNAME);
struct module __this_module __section(".gnu.linkonce.this_module") = {
	.name = KBUILD_MODNAME,
	.arch = MODULE_ARCH_INIT,
	.exit = unload,
};
