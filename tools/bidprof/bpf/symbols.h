/* SPDX-License-Identifier: GPL-2.0 */
/* Has the kernel name its own addresses, which is far quicker than reading /proc/kallsyms. */
#pragma once

#include "tasks.h"

struct symbol symbol;

/* When each module was last loaded. Before that, other code may have had its addresses. */
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 1024);
	__type(key, struct module_name);
	__type(value, __u64);
} load_times SEC(".maps");

SEC("raw_tp/module_load")
int on_module_load(struct bpf_raw_tracepoint_args *ctx)
{
	struct module *module = (void *)ctx->args[0];
	__u64 now = bpf_ktime_get_ns();
	struct module_name name = {};

	bpf_core_read_str(name.text, sizeof(name.text), &module->name);
	bpf_map_update_elem(&load_times, &name, &now, BPF_ANY);
	__sync_fetch_and_add(&counters.module_loads, 1);
	return 0;
}

/* Never attached: bidprof calls it with BPF_PROG_RUN, and reads the result from `symbol`. */
SEC("raw_tp")
int symbolize_address(struct bpf_raw_tracepoint_args *ctx)
{
	static const char format[] = "%pS";
	__u64 address = ctx->args[0];

	return bpf_snprintf((char *)symbol.text, sizeof(symbol.text), format, &address,
			    sizeof(address)) <= 0;
}
