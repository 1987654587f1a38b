/* SPDX-License-Identifier: GPL-2.0 */
/* Where a BPF program meets the NMI that sysrq-l sends. */
#ifndef BUILD_ID_NMI_H
#define BUILD_ID_NMI_H

#if defined(__aarch64__) || defined(__TARGET_ARCH_aarch64)

/* A real NMI only with irqchip.gicv3_pseudo_nmi=1. The tracepoint sees other IPIs too. */
#define NMI_TRACEPOINT "ipi_entry"

#ifdef __bpf__
static __always_inline bool is_nmi(struct bpf_raw_tracepoint_args *ctx)
{
	char reason[sizeof("CPU backtrace")];

	bpf_probe_read_kernel_str(reason, sizeof(reason), (void *)ctx->args[0]);
	return !bpf_strncmp(reason, sizeof(reason), "CPU backtrace");
}
#endif

#else

#define NMI_TRACEPOINT "nmi_handler"

#ifdef __bpf__
static __always_inline bool is_nmi(struct bpf_raw_tracepoint_args *ctx)
{
	return true;
}
#endif

#endif
#endif
