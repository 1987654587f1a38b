/* SPDX-License-Identifier: GPL-2.0 */
/* Memory pinned as for DMA, which can be written with no mapping and no descriptor left. */
#ifndef BUILD_ID_PINNED_H
#define BUILD_ID_PINNED_H

#include <linux/io_uring.h>
#include <stddef.h>

struct pinned {
	int ring;
	struct io_uring_params parameters;
	void *address;
	size_t size;
};

struct pinned pin_memory(void *address, size_t size);

/* Overwrites the pinned pages with the start of that file. Works once. */
void fill_pinned(const struct pinned *pinned, int fd);

#endif
