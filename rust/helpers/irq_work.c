// SPDX-License-Identifier: GPL-2.0

#include <linux/irq_work.h>

__rust_helper void rust_helper_init_irq_work_mode(struct irq_work *work,
						  void (*func)(struct irq_work *), bool hard)
{
	*work = hard ? IRQ_WORK_INIT_HARD(func) : IRQ_WORK_INIT(func);
}
