# SPDX-License-Identifier: GPL-2.0

obj-y += build_id.o glue.o
obj-$(CONFIG_INODE_BUILD_ID) += cache/glue.o
