// SPDX-License-Identifier: GPL-2.0
/*
 * Reaches another task's mm, registers and CPU, without waking or stopping it.
 */
#include <linux/delay.h>
#include <linux/ptrace.h>
#include <linux/sched/mm.h>
#include <linux/sched/task_stack.h>
#include <linux/smp.h>
#include <linux/user_stack_task.h>

static enum bpf_unwind_end why_no_mm(struct task_struct *task)
{
	return READ_ONCE(task->flags) & PF_EXITING ? BPF_UNWIND_EXITED : BPF_UNWIND_KERNEL_THREAD;
}

/*
 * Makes the checks of /proc/PID/stack: on whoever opened @reader, and on current. Returns
 * the mm to which they apply with a reference, an error, or NULL and a @reason.
 */
struct mm_struct *user_stack_access_mm(struct file *reader, struct task_struct *task,
				       enum bpf_unwind_end *reason)
{
	struct mm_struct *mm = NULL;

	if (!file_ns_capable(reader, &init_user_ns, CAP_SYS_ADMIN))
		return ERR_PTR(-EACCES);

	/* execve() holds it while it waits for mmap_lock, which can take for ever. */
	if (!down_read_trylock(&task->signal->exec_update_lock)) {
		*reason = task->in_execve ? BPF_UNWIND_IN_EXECVE : BPF_UNWIND_BUSY;
		return ptrace_may_access(task, PTRACE_MODE_ATTACH_FSCREDS) ? NULL : ERR_PTR(-EPERM);
	}

	if (!ptrace_may_access(task, PTRACE_MODE_ATTACH_FSCREDS))
		mm = ERR_PTR(-EPERM);
	else if (!(READ_ONCE(task->flags) & PF_USER_WORKER))
		mm = get_task_mm(task);
	up_read(&task->signal->exec_update_lock);
	*reason = why_no_mm(task);
	return mm;
}

struct snapshot_request {
	struct mm_struct *mm;
	struct user_stack_snapshot *snapshot;
	enum bpf_unwind_end reason;
};

/* @task is current, or cannot be scheduled meanwhile. Until it exits, it has a kernel stack. */
static int copy_registers(struct task_struct *task, void *arg)
{
	struct snapshot_request *request = arg;
	struct user_stack_snapshot *snapshot = request->snapshot;

	if (task != current && task_curr(task))
		request->reason = BPF_UNWIND_RAN;
	else if (task->flags & PF_EXITING)	/* Whoever joins it may have reused its stack. */
		request->reason = BPF_UNWIND_EXITED;
	else if (task->mm != request->mm || (task->stale_user_regs && task->in_execve))
		request->reason = BPF_UNWIND_IN_EXECVE;
	else if (task->stale_user_regs || !user_mode(task_pt_regs(task)))
		request->reason = BPF_UNWIND_NO_REGISTERS;
	else if (!unwind_eh_frame_prepare(&snapshot->start, task))
		request->reason = BPF_UNWIND_COMPAT;
	else
		goto copied;
	return false;

copied:
	snapshot->switches = task->nvcsw + task->nivcsw;
	return true;
}

/*
 * Fills all of @snapshot, for a @task that is current or on no CPU, if they belong to @mm.
 * Otherwise sets @reason, to BPF_UNWIND_RAN for a task that is on another CPU.
 */
bool user_stack_take_snapshot(struct task_struct *task, struct mm_struct *mm,
			      struct user_stack_snapshot *snapshot, enum bpf_unwind_end *reason)
{
	struct snapshot_request request = { .mm = mm, .snapshot = snapshot };
	bool copied = task == current ? copy_registers(task, &request) :
					task_call_func(task, copy_registers, &request);

	*reason = request.reason;
	return copied;
}

struct task_call {
	struct task_struct *task;
	void (*func)(void *arg);
	void *arg;
};

static void run_task_call(void *info)
{
	struct task_call *call = info;

	if (current == call->task)
		call->func(call->arg);
}

/* Interrupts the CPU of @task, and calls @func there if @task is what was interrupted. */
void user_stack_call_if_running(struct task_struct *task, void (*func)(void *), void *arg)
{
	struct task_call call = { .task = task, .func = func, .arg = arg };

	smp_call_function_single(task_cpu(task), run_task_call, &call, true);
}

/* Returns -EINTR if current has been killed. */
int user_stack_pause(unsigned long usecs)
{
	usleep_range(usecs, 2 * usecs);
	return fatal_signal_pending(current) ? -EINTR : 0;
}
