/* SPDX-License-Identifier: GPL-2.0 */
/* Where a BPF program meets the NMI that sysrq-l sends. */
#ifndef BUILD_ID_NMI_H
#define BUILD_ID_NMI_H

#if defined(__aarch64__) || defined(__TARGET_ARCH_aarch64)

/* Needs irqchip.gicv3_pseudo_nmi=1. The tracepoint sees ordinary interrupts too. */
#define NMI_TRACEPOINT "irq_handler_entry"

#ifdef __bpf__
#define NMI_MASK 0xf0000000

struct thread_info___nmi {
	__u64 preempt_count;
} __attribute__((preserve_access_index));

static __always_inline bool is_nmi(struct bpf_raw_tracepoint_args *ctx)
{
	/* It is the first member of the task. */
	struct thread_info___nmi *info = (void *)bpf_get_current_task_btf();

	return info->preempt_count & NMI_MASK;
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
