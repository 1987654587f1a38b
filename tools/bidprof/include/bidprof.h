/* SPDX-License-Identifier: GPL-2.0 */
/*
 * For BPF objects that `bidprof record --bpf` loads:
 *
 *	BIDPROF_PROBE("kprobe/vfs_write", big_writes, struct pt_regs *ctx)
 *	{
 *		return PT_REGS_PARM3(ctx) >= 4096;
 *	}
 *
 * bidprof attaches the program to the point, and records the stack each time
 * that the body returns non-zero. If you use vmlinux.h, include it first.
 */
#ifndef BIDPROF_H
#define BIDPROF_H

#ifndef __VMLINUX_H__
#include <linux/bpf.h>
#include <linux/ptrace.h>
#endif
#include <bpf/bpf_helpers.h>

/*
 * bidprof puts its recorder in these. There are two, because a tail call cannot
 * change the program's type.
 */
struct {
	__uint(type, BPF_MAP_TYPE_PROG_ARRAY);
	__uint(max_entries, 1);
	__uint(key_size, 4);
	__uint(value_size, 4);
} bidprof_probe SEC(".maps"), bidprof_trace SEC(".maps");

#define BIDPROF_IS_TRACEPOINT(point)				\
	(!__builtin_strncmp(point, "tracepoint/", 11) ||	\
	 !__builtin_strncmp(point, "tp/", 3))

#define BIDPROF_PROBE(point, name, parameter)				\
	static __always_inline long name##_body(parameter);		\
									\
	SEC(point) int name(void *bidprof_ctx)				\
	{								\
		if (!name##_body(bidprof_ctx))				\
			return 0;					\
		if (BIDPROF_IS_TRACEPOINT(point))			\
			bpf_tail_call(bidprof_ctx, &bidprof_trace, 0);	\
		else							\
			bpf_tail_call(bidprof_ctx, &bidprof_probe, 0);	\
		return 0;						\
	}								\
									\
	static __always_inline long name##_body(parameter)

#endif /* BIDPROF_H */
