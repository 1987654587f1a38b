// SPDX-License-Identifier: GPL-2.0
/*
 * The recorder's own code for taking a stack. With -DRING_BUFFER it sends the
 * sample through the BPF ring buffer. A reservation there cannot shrink, so the
 * stack is still taken into a claimed ring, and then copied.
 */
#include "rings.h"

#ifdef RING_BUFFER
static __always_inline void copy_and_release(struct ring *ring, struct sample *sample,
					     __u64 frame_bytes)
{
	__u64 length = sizeof(*sample) + frame_bytes;

	sample->length = length;
	sample->time = bpf_ktime_get_ns();
	/* The verifier does not know the bound on the kfunc's result. */
	barrier_var(length);
	if (length <= settings.max_sample_bytes)
		bpf_ringbuf_output(&wakeups, sample, length, BPF_RB_NO_WAKEUP);
	ring->busy = 0;
}

#define send_and_release copy_and_release
#endif

#include "stacks.h"

char LICENSE[] SEC("license") = "GPL";

SEC("tracepoint/syscalls/sys_enter_getppid")
int on_call(void *ctx)
{
	struct task_struct *task = bpf_get_current_task_btf();

	send_stack(ctx, task, pid_of(task), SAMPLE_RUNNING, 0, 1, true);
	return 0;
}
