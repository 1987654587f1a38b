/* SPDX-License-Identifier: GPL-2.0 */
/* Sources of samples: perf events, NMIs and the uprobe in chain_probe(). */
#ifndef BUILD_ID_EVENTS_H
#define BUILD_ID_EVENTS_H

#include <bpf/libbpf.h>
#include <linux/perf_event.h>
#include <stdbool.h>
#include <sys/types.h>

/* Returns a descriptor, or -1 and errno. */
int perf_open(struct perf_event_attr *attr, pid_t tid, int cpu);

struct perf_event_attr timer_event(unsigned int hz);
struct perf_event_attr cycles_event(void);
bool has_pmu(void);

/* These fail rather than return NULL. Destroying the link closes the event. */
struct bpf_link *attach_perf(struct bpf_program *program, struct perf_event_attr attr,
			     pid_t tid, int cpu);
struct bpf_link *attach_raw_tracepoint(struct bpf_program *program, const char *name);
struct bpf_link *attach_kprobe(struct bpf_program *program, const char *function);
struct bpf_link *attach_chain_probe(struct bpf_program *program, pid_t pid);

/* Returns a descriptor to read the iterator's output from. */
int open_iterator(struct bpf_program *program);

/* For a raw_tp program that checks is_nmi() from progs/nmi.h. */
struct bpf_link *attach_nmi(struct bpf_program *program);

/* Sends an NMI to every other CPU, and waits until they have taken it. */
void send_nmi(void);

#endif
