// SPDX-License-Identifier: GPL-2.0
/* Every kind of probe point. -DEXTRA_POINT adds a last program at that point. */
#include "bidprof.h"
#include <bpf/bpf_tracing.h>

char LICENSE[] SEC("license") = "GPL";

struct enter_write {
	__u64 common, number, fd, buffer, count;
};

BIDPROF_PROBE("kprobe/vfs_write", small, struct pt_regs *ctx)
{
	return PT_REGS_PARM3(ctx) == 1;
}

BIDPROF_PROBE("uprobe//tmp/bin/spin:write_once", big, struct pt_regs *ctx)
{
	return PT_REGS_PARM2(ctx) > 1;
}

BIDPROF_PROBE("tracepoint/syscalls/sys_enter_write", entered, struct enter_write *ctx)
{
	return ctx->count > 1 ? -1 : 0;
}

BIDPROF_PROBE("never=ksys_write+0", never, struct pt_regs *ctx)
{
	return PT_REGS_PARM3(ctx) == 12345;
}

#ifdef EXTRA_POINT
BIDPROF_PROBE(EXTRA_POINT, extra, struct pt_regs *ctx)
{
	return 1;
}
#endif

#ifdef UNSAFE
BIDPROF_PROBE("kprobe/vfs_read", wild, struct pt_regs *ctx)
{
	return *(int *)PT_REGS_PARM1(ctx);
}
#endif
