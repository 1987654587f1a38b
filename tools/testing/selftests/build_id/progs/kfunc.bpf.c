// SPDX-License-Identifier: GPL-2.0
/* Calls bpf_file_build_id() for every executable mapping, at exec, and in LSM hooks. */
#include <linux/bpf.h>
#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>
#include <bpf/bpf_tracing.h>

#include "kernel_types.h"
#include "records.h"

/* Weak, so that on a kernel without it each case fails by itself. */
int bpf_file_build_id(struct file *file, void *buf, __u32 buf__sz) __ksym __weak;

/* A mapping at this address is listed even if it is not executable. */
__u64 also_list;

__s32 exec_pid;
struct file_record last_exec, last_open;

static __always_inline void describe(struct file *file, struct file_record *record)
{
	__builtin_memset(record, 0xff, sizeof(*record));
	if (!bpf_ksym_exists(bpf_file_build_id))
		return;
	record->ret = bpf_file_build_id(file, record->id, sizeof(record->id));
	record->small_ret = bpf_file_build_id(file, record->small_id, sizeof(record->small_id));
}

SEC("iter/task_vma")
int each_mapping(struct bpf_iter__task_vma *ctx)
{
	struct task_struct *task = ctx->task;
	struct vm_area_struct *vma = ctx->vma;
	struct file_record record;
	struct file *file;

	if (!task || !vma || !(vma->vm_flags & VM_EXEC || vma->vm_start == also_list))
		return 0;
	file = bpf_core_field_exists(ctx->file) ? ctx->file : vma->vm_file;
	if (!file)
		return 0;
	describe(file, &record);
	record.pid = task->tgid;
	record.start = vma->vm_start;
	record.end = vma->vm_end;
	bpf_seq_write(ctx->meta->seq, &record, sizeof(record));
	return 0;
}

static __always_inline int describe_watched(struct file *file, struct file_record *record)
{
	if (bpf_get_current_pid_tgid() >> 32 == exec_pid && file)
		describe(file, record);
	return 0;
}

SEC("tp_btf/sched_process_exec")
int BPF_PROG(on_exec, struct task_struct *task, int old_pid, struct linux_binprm *bprm)
{
	return describe_watched(bprm->file, &last_exec);
}

SEC("?lsm/bprm_check_security")
int BPF_PROG(lsm_exec, struct linux_binprm *bprm)
{
	return describe_watched(bprm->file, &last_exec);
}

SEC("?lsm/file_open")
int BPF_PROG(lsm_open, struct file *file)
{
	return describe_watched(file, &last_open);
}

char LICENSE[] SEC("license") = "GPL";
