// SPDX-License-Identifier: GPL-2.0
/* Follows a VMA's pointers with no NULL check, as the verifier has always allowed. */
#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>

#include "kernel_types.h"

SEC("iter/task_vma")
int each_mapping(struct bpf_iter__task_vma *ctx)
{
	struct vm_area_struct *vma = ctx->vma;
	__u64 sum;

	if (!vma)
		return 0;
	sum = vma->vm_mm->start_brk + vma->vm_file->f_inode->i_ino;
	bpf_seq_write(ctx->meta->seq, &sum, sizeof(sum));
	return 0;
}

char LICENSE[] SEC("license") = "GPL";
