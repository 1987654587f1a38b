// SPDX-License-Identifier: GPL-2.0
/*
 * kernel.build_id_cache
 */
#include <linux/sysctl.h>
#include <linux/user_stack_content.h>

#ifdef CONFIG_SYSCTL
static int cache_enabled = 1;
static DEFINE_MUTEX(cache_enabled_mutex);	/* Held until a change has taken effect */

static int proc_build_id_cache(const struct ctl_table *table, int write, void *buffer,
			       size_t *lenp, loff_t *ppos)
{
	int err;

	guard(mutex)(&cache_enabled_mutex);
	err = proc_dointvec_minmax(table, write, buffer, lenp, ppos);
	if (!err && write)
		build_id_cache_enable(cache_enabled);
	return err;
}

static const struct ctl_table cache_sysctls[] = {
	{
		.procname	= "build_id_cache",
		.data		= &cache_enabled,
		.maxlen		= sizeof(cache_enabled),
		.mode		= 0644,
		.proc_handler	= proc_build_id_cache,
		.extra1		= SYSCTL_ZERO,
		.extra2		= SYSCTL_ONE,
	},
};

static int __init cache_sysctl_init(void)
{
	register_sysctl_init("kernel", cache_sysctls);
	return 0;
}
late_initcall(cache_sysctl_init);
#endif /* CONFIG_SYSCTL */
