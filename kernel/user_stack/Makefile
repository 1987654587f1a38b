# SPDX-License-Identifier: GPL-2.0

obj-y += user_stack.o init.o vma/glue.o
obj-$(CONFIG_INODE_BUILD_ID) += content/read.o content/watch.o build_id/sysctl.o
obj-$(CONFIG_UNWIND_USER_EH_FRAME) += unwind/page_cache.o unwind/start.o
obj-$(CONFIG_UNWIND_USER_EH_FRAME) += unwind/stack_fault.o
obj-$(CONFIG_UNWIND_USER_EH_FRAME) += unwind/deferred.o
obj-$(CONFIG_UNWIND_USER_EH_FRAME) += task/glue.o
ifdef CONFIG_PROC_FS
obj-$(CONFIG_UNWIND_USER_EH_FRAME) += task/proc.o
endif
