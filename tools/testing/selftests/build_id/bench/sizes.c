// SPDX-License-Identifier: GPL-2.0
/* The structures that must not grow, from the running kernel's BTF. */
#include <bpf/btf.h>

#include "bench.h"

void bench_sizes(void)
{
	static const char *const names[] = { "inode", "file", "vm_area_struct" };
	struct btf *btf = btf__load_vmlinux_btf();

	CHECK(btf);
	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		int id = TRY(btf__find_by_name_kind(btf, names[i], BTF_KIND_STRUCT));

		report(text("struct %s", names[i]), "bytes", TRY(btf__resolve_size(btf, id)));
	}
	btf__free(btf);
}
