// SPDX-License-Identifier: GPL-2.0

#include <linux/uaccess.h>
#include <asm/tlbflush.h>

__rust_helper bool rust_helper_nmi_uaccess_okay(void)
{
#ifdef nmi_uaccess_okay
	return nmi_uaccess_okay();
#else
	return true;
#endif
}

__rust_helper void rust_helper_pagefault_disable(void)
{
	pagefault_disable();
}

__rust_helper void rust_helper_pagefault_enable(void)
{
	pagefault_enable();
}

__rust_helper bool rust_helper_get_user_u64(u64 *to, const u64 __user *from)
{
	u64 value;

	if (!user_read_access_begin(from, sizeof(*from)))
		return false;
	unsafe_get_user(value, from, fault);
	user_read_access_end();
	*to = value;
	return true;
fault:
	user_read_access_end();
	return false;
}
