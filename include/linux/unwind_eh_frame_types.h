/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _LINUX_UNWIND_EH_FRAME_TYPES_H
#define _LINUX_UNWIND_EH_FRAME_TYPES_H

#include <linux/types.h>

/**
 * struct unwind_table_request - unwind tables that a task is to read
 * @work: reads them on the way back to user space
 * @queued: bit 0 is set while @work is on the task's list
 * @first: the lowest address whose file is wanted
 * @last: the highest
 */
struct unwind_table_request {
	struct callback_head work;
	unsigned long queued;
	unsigned long first;
	unsigned long last;
};

#endif /* _LINUX_UNWIND_EH_FRAME_TYPES_H */
