// SPDX-License-Identifier: GPL-2.0
#include <bpf/bpf.h>
#include <link.h>
#include <sys/syscall.h>

#include "../progs/nmi.h"
#include "chain.h"
#include "events.h"
#include "files.h"
#include "util.h"

int perf_open(struct perf_event_attr *attr, pid_t tid, int cpu)
{
	attr->size = sizeof(*attr);
	return syscall(SYS_perf_event_open, attr, tid, cpu, -1, PERF_FLAG_FD_CLOEXEC);
}

struct perf_event_attr timer_event(unsigned int hz)
{
	return (struct perf_event_attr){
		.type = PERF_TYPE_SOFTWARE,
		.config = PERF_COUNT_SW_CPU_CLOCK,
		.sample_period = 1000000000 / hz,
	};
}

struct perf_event_attr cycles_event(void)
{
	return (struct perf_event_attr){
		.type = PERF_TYPE_HARDWARE,
		.config = PERF_COUNT_HW_CPU_CYCLES,
		.sample_period = 2000000,
	};
}

bool has_pmu(void)
{
	struct perf_event_attr attr = cycles_event();
	int fd = perf_open(&attr, 0, -1);

	if (fd >= 0)
		close(fd);
	return fd >= 0;
}

static struct bpf_link *attached(struct bpf_link *link, const char *what)
{
	if (!link)
		fail("cannot attach to %s: %m", what);
	return link;
}

struct bpf_link *attach_perf(struct bpf_program *program, struct perf_event_attr attr,
			     pid_t tid, int cpu)
{
	int fd = TRY(perf_open(&attr, tid, cpu));

	return attached(bpf_program__attach_perf_event(program, fd), "a perf event");
}

struct bpf_link *attach_raw_tracepoint(struct bpf_program *program, const char *name)
{
	return attached(bpf_program__attach_raw_tracepoint(program, name), name);
}

struct bpf_link *attach_kprobe(struct bpf_program *program, const char *function)
{
	return attached(bpf_program__attach_kprobe(program, false, function), function);
}

/* lld does not keep text at the same distance from the header in memory as in the file. */
static int find_probe_offset(struct dl_phdr_info *program, size_t size, void *offset)
{
	for (unsigned int i = 0; i < program->dlpi_phnum; i++) {
		typeof(program->dlpi_phdr) segment = &program->dlpi_phdr[i];
		size_t within = (size_t)chain_probe_point - program->dlpi_addr - segment->p_vaddr;

		if (segment->p_type == PT_LOAD && within < segment->p_filesz) {
			*(size_t *)offset = segment->p_offset + within;
			return 1;
		}
	}
	return 0;
}

struct bpf_link *attach_chain_probe(struct bpf_program *program, pid_t pid)
{
	size_t offset;

	CHECK(dl_iterate_phdr(find_probe_offset, &offset));
	return attached(bpf_program__attach_uprobe(program, false, pid, "/proc/self/exe", offset),
			"a uprobe");
}

int open_iterator(struct bpf_program *program)
{
	struct bpf_link *link = attached(bpf_program__attach_iter(program, NULL), "an iterator");
	int fd = TRY(bpf_iter_create(bpf_link__fd(link)));

	bpf_link__destroy(link);
	return fd;
}

struct bpf_link *attach_nmi(struct bpf_program *program)
{
	return attach_raw_tracepoint(program, NMI_TRACEPOINT);
}

void send_nmi(void)
{
	write_text("/proc/sysrq-trigger", "l");
}
