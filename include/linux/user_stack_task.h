/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The user stack of any task; see Documentation/bpf/build_id/tasks.rst.
 */
#ifndef _LINUX_USER_STACK_TASK_H
#define _LINUX_USER_STACK_TASK_H

#include <linux/unwind_eh_frame.h>

struct pid;
struct pid_namespace;
struct seq_file;

/**
 * struct user_stack_snapshot - a task's user registers at one moment
 * @start: the registers
 * @switches: how often the task had left a CPU
 */
struct user_stack_snapshot {
	struct unwind_eh_frame_start start;
	unsigned long switches;
};

/* Defined and documented in kernel/user_stack/task/ffi.rs */
int user_stack_of_task(const struct file *reader, struct task_struct *task, void *frames,
		       u32 room, u32 *end);

/* Defined in kernel/user_stack/task/glue.c */
struct mm_struct *user_stack_access_mm(struct file *reader, struct task_struct *task,
				       enum bpf_unwind_end *reason);
bool user_stack_take_snapshot(struct task_struct *task, struct mm_struct *mm,
			      struct user_stack_snapshot *snapshot, enum bpf_unwind_end *reason);
void user_stack_call_if_running(struct task_struct *task, void (*func)(void *), void *arg);
int user_stack_pause(unsigned long usecs);

/* Defined in kernel/user_stack/task/proc.c */
int proc_pid_user_stack(struct seq_file *m, struct pid_namespace *ns, struct pid *pid,
			struct task_struct *task);

#endif /* _LINUX_USER_STACK_TASK_H */
