/* SPDX-License-Identifier: GPL-2.0 */
/* The few kernel fields that the programs read. libbpf relocates them, so any kernel will do. */
#ifndef BUILD_ID_KERNEL_TYPES_H
#define BUILD_ID_KERNEL_TYPES_H

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct inode {
	__u64 i_ino;
};

struct file {
	struct inode *f_inode;
};

struct mm_struct {
	unsigned long start_code;
	unsigned long start_brk;
};

struct task_struct {
	int pid;
	int tgid;
	int rcu_read_lock_nesting;
	unsigned int in_execve:1;
	struct mm_struct *mm;
};

struct vm_area_struct {
	unsigned long vm_start;
	unsigned long vm_end;
	unsigned long vm_flags;
	struct mm_struct *vm_mm;
	struct file *vm_file;
};

struct linux_binprm {
	struct file *file;
};

struct bpf_iter_meta {
	struct seq_file *seq;
};

struct bpf_iter__task {
	struct bpf_iter_meta *meta;
	struct task_struct *task;
};

struct bpf_iter__task_vma {
	struct bpf_iter_meta *meta;
	struct task_struct *task;
	struct vm_area_struct *vma;
	struct file *file;
};

#pragma clang attribute pop

#define VM_EXEC 4

#endif
