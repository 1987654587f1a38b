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

static char *put_hex(char *to, u64 value)
{
	char *first = to + strlen("0x");
	char *end = first + DIV_ROUND_UP(fls64(value | 1), 4);

	to[0] = '0';
	to[1] = 'x';
	for (char *digit = end; digit > first; value >>= 4)
		*--digit = hex_asc_lo(value);
	return end;
}

/* seq_printf() would cost more than the unwinding. */
static void print_frames(struct seq_file *m, const struct bpf_user_frame *frames, int nr)
{
	/* The last ID and its text, since most frames are in the same file as the one before. */
	u8 id[BUILD_ID_SIZE_MAX] = {};
	char id_text[2 * BUILD_ID_SIZE_MAX];
	char line[sizeof(id_text) + 2 * sizeof("0x0123456789abcdef ")];

	memset(id_text, '0', sizeof(id_text));
	for (const struct bpf_user_frame *frame = frames; frame < frames + nr; frame++) {
		char *end = put_hex(line, frame->ip);

		if (frame->method == BPF_UNWIND_BY_GUESS)
			seq_puts(m, "[gap]\n");
		if (!(frame->flags & BPF_USER_FRAME_HAS_BUILD_ID)) {
			seq_write(m, line, end - line);
			seq_puts(m, " - -\n");
			continue;
		}
		if (memcmp(id, frame->build_id, sizeof(id))) {
			memcpy(id, frame->build_id, sizeof(id));
			bin2hex(id_text, id, sizeof(id));
		}
		*end++ = ' ';
		memcpy(end, id_text, sizeof(id_text));
		end += sizeof(id_text);
		*end++ = ' ';
		end = put_hex(end, frame->offset);
		*end++ = '\n';
		seq_write(m, line, end - line);
	}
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
	print_frames(m, frames, nr);
	seq_printf(m, "end: %s\n", end_names[end]);
	return 0;
}
