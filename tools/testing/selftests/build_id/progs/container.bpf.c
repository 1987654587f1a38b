// SPDX-License-Identifier: GPL-2.0
/* The example in Documentation/bpf/build_id/kfunc.rst, which starts at the kfunc. */
#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>
#include <bpf/bpf_tracing.h>

#include "kernel_types.h"

struct bpf_iter_task_vma {
	__u64 opaque;
};

int bpf_iter_task_vma_new(struct bpf_iter_task_vma *it, struct task_struct *task,
			  __u64 address) __ksym;
struct vm_area_struct *bpf_iter_task_vma_next(struct bpf_iter_task_vma *it) __ksym;
void bpf_iter_task_vma_destroy(struct bpf_iter_task_vma *it) __ksym;

char LICENSE[] SEC("license") = "GPL";

int bpf_file_build_id(struct file *file, void *buf, __u32 buf__sz) __ksym;

__u8 id[20];
int id_size;	/* or a negative errno */

SEC("tp_btf/sched_process_exec")
int BPF_PROG(on_exec, struct task_struct *task)
{
	struct vm_area_struct *vma;

	/* The first VMA from start_code on is the program's text. */
	bpf_for_each(task_vma, vma, task, task->mm->start_code) {
		struct file *file = vma->vm_file;

		if (file)
			id_size = bpf_file_build_id(file, id, sizeof(id));
		break;
	}
	return 0;
}
