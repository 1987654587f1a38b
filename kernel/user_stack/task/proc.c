// SPDX-License-Identifier: GPL-2.0
/*
 * Prints /proc/PID/task/TID/user_stack.
 */
#include <linux/hex.h>
#include <linux/perf_event.h>
#include <linux/seq_file.h>
#include <linux/slab.h>
#include <linux/user_stack_task.h>

static const char *const end_names[] = {
	[BPF_UNWIND_WHOLE]		= "whole",
	[BPF_UNWIND_NO_ROOM]		= "no_room",
	[BPF_UNWIND_NOT_RESIDENT]	= "not_resident",
	[BPF_UNWIND_STOPPED]		= "stopped",
	[BPF_UNWIND_GAP]		= "gap",
	[BPF_UNWIND_BUSY]		= "busy",
	[BPF_UNWIND_NO_RULE]		= "no_rule",
	[BPF_UNWIND_BAD_TABLES]		= "bad_tables",
	[BPF_UNWIND_UNREADABLE]		= "unreadable",
	[BPF_UNWIND_NO_REGISTERS]	= "no_registers",
	[BPF_UNWIND_RAN]		= "ran",
	[BPF_UNWIND_KERNEL_THREAD]	= "kernel_thread",
	[BPF_UNWIND_EXITED]		= "exited",
	[BPF_UNWIND_COMPAT]		= "compat",
	[BPF_UNWIND_IN_EXECVE]		= "in_execve",
};

/* seq_printf() would cost more than the unwinding. */
static void print_frame(struct seq_file *m, const struct bpf_user_frame *frame)
{
	char id[2 * BUILD_ID_SIZE_MAX];

	if (frame->method == BPF_UNWIND_BY_GUESS)
		seq_puts(m, "[gap]\n");
	seq_put_hex_ll(m, "0x", frame->ip, 1);
	if (frame->flags & BPF_USER_FRAME_HAS_BUILD_ID) {
		bin2hex(id, frame->build_id, BUILD_ID_SIZE_MAX);
		seq_putc(m, ' ');
		seq_write(m, id, sizeof(id));
		seq_put_hex_ll(m, " 0x", frame->offset, 1);
	} else {
		seq_puts(m, " - -");
	}
	seq_putc(m, '\n');
}

int proc_pid_user_stack(struct seq_file *m, struct pid_namespace *ns, struct pid *pid,
			struct task_struct *task)
{
	u32 room = READ_ONCE(sysctl_perf_event_max_stack), end;
	struct bpf_user_frame *frames __free(kvfree) =
		kvmalloc_array(room, sizeof(*frames), GFP_KERNEL_ACCOUNT);
	int nr = frames ? user_stack_of_task(m->file, task, frames, room, &end) : -ENOMEM;

	if (nr < 0)
		return nr;
	for (int i = 0; i < nr; i++)
		print_frame(m, &frames[i]);
	seq_printf(m, "end: %s\n", end_names[end]);
	return 0;
}
