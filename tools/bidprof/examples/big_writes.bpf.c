// SPDX-License-Identifier: GPL-2.0
/*
 * Who writes 64 KiB or more at once, and whose writes fail?
 *
 *	bidprof header >bidprof.h
 *	clang -O2 -g -target bpf -D__TARGET_ARCH_x86 -I/usr/include/x86_64-linux-gnu \
 *		-I. -c big_writes.bpf.c
 *	bidprof record -o writes.bid --bpf big_writes.bpf.o -- COMMAND
 */
#include "bidprof.h"
#include <bpf/bpf_tracing.h>

char LICENSE[] SEC("license") = "GPL";

BIDPROF_PROBE("big=vfs_write", big_writes, struct pt_regs *ctx)
{
	return PT_REGS_PARM3(ctx) >= 64 * 1024;
}

BIDPROF_PROBE("kretprobe/vfs_write", failed_writes, struct pt_regs *ctx)
{
	return (long)PT_REGS_RC(ctx) < 0;
}
