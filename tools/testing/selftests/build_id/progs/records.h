/* SPDX-License-Identifier: GPL-2.0 */
/* What the iterators in tasks.bpf.c and kfunc.bpf.c write. */
#ifndef BUILD_ID_RECORDS_H
#define BUILD_ID_RECORDS_H

#include <linux/bpf.h>

struct task_record {
	__s32 tid;
	__s32 user_ret;
	__s64 kernel_ret;
	struct bpf_stack_build_id frames[4];
};

/* One call of bpf_file_build_id() with room to spare, and one with room for a short ID only. */
struct file_record {
	__s32 pid;
	__u64 start, end;
	__s32 ret, small_ret;
	__u8 id[32], small_id[8];
};

#endif
