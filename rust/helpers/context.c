// SPDX-License-Identifier: GPL-2.0

#include <linux/irqflags.h>
#include <linux/preempt.h>

__rust_helper unsigned char rust_helper_interrupt_context_level(void)
{
	return interrupt_context_level();
}

__rust_helper bool rust_helper_irqs_disabled_or_nmi(void)
{
	return irqs_disabled() || in_nmi();
}

__rust_helper void rust_helper_preempt_disable(void)
{
	preempt_disable();
}

__rust_helper void rust_helper_preempt_enable(void)
{
	preempt_enable();
}
