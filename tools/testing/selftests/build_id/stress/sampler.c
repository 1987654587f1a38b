// SPDX-License-Identifier: GPL-2.0
#include <bpf/bpf.h>
#include <sched.h>

#include "lib/chain.h"
#include "lib/events.h"
#include "lib/kernel.h"
#include "sampler.h"
#include "stress.skel.h"

#define TIMER_HZ 100
#define DRAIN_BATCH 1024

static struct source_state {
	const char *name;
	/* One event in this many is sampled: a power of two. */
	unsigned int one_in;
	bool in_lookup;
	/* Its tasks have no mm, or are seldom workers, so it may never give a valid frame. */
	bool barren;
	struct bpf_link *link;
	struct tally tally;
} sources[] = {
	[FROM_TIMER] = { "timer" },
	[FROM_NMI] = { "NMI" },
	[FROM_SLEEPABLE] = { "sleepable uprobe" },
	{ "sys_enter", 8 },
	{ "sched_switch", 4 },
	{ "sched_waking", 4 },
	{ "sched_wakeup", 4 },
	{ "sched_stat_runtime", 16 },
	{ "sched_process_fork", 1 },
	{ "sched_prepare_exec", 1 },
	{ "sched_process_exec", 1 },
	{ "sched_process_exit", 1 },
	{ "vm_unmapped_area", 1 },
	{ "exit_mmap", 1, .barren = true },
	{ "mmap_lock_start_locking", 16, true },
	{ "mmap_lock_acquire_returned", 16, true },
	{ "mmap_lock_released", 16, true },
	{ "ma_read", 16, true, true },
	{ "ma_write", 16, true },
	{ "mm_filemap_add_to_page_cache", 1, true, true },
	{ "mm_filemap_delete_from_page_cache", 1, true, true },
};

static struct stress *skeleton;
static struct ring_buffer *ring;
static struct bpf_link *timers[CPU_SETSIZE], *probes[COLOURS];

static int check_sample(void *unused, void *data, size_t size)
{
	const struct sample *sample = data;

	CHECK(sample->source < ARRAY_SIZE(sources));
	truth_check(sample, &sources[sample->source].tally);
	return 0;
}

static void attach_tracepoint(unsigned int source)
{
	struct source_state *state = &sources[source];
	struct bpf_raw_tracepoint_opts options = {
		.sz = sizeof(options),
		.cookie = (__u64)(state->one_in - 1) << 32 | source,
	};

	state->link = bpf_program__attach_raw_tracepoint_opts(state->in_lookup ?
		skeleton->progs.on_lookup_tracepoint : skeleton->progs.on_tracepoint,
		state->name, &options);
	if (!state->link)
		fail("cannot attach to %s: %m", state->name);
}

static void attach_probe(int colour)
{
	struct bpf_uprobe_opts options = { .sz = sizeof(options), .func_name = "chain_probe" };

	probes[colour] = bpf_program__attach_uprobe_opts(skeleton->progs.on_uprobe, -1,
							 worker_path(colour),
							 chain_probe_point - (char *)chain_probe,
							 &options);
	CHECK(probes[colour]);
}

void sampler_restart_timer(int cpu)
{
	bpf_link__destroy(timers[cpu]);
	timers[cpu] = attach_perf(skeleton->progs.on_timer, timer_event(TIMER_HZ), -1, cpu);
}

void sampler_start(void)
{
	cpu_set_t cpus;

	skeleton = stress__open_and_load();
	CHECK(skeleton);
	ring = ring_buffer__new(bpf_map__fd(skeleton->maps.samples), check_sample, NULL, NULL);
	CHECK(ring);
	CHECK(bpf_program__attach(skeleton->progs.mm_is_freed));
	CHECK(bpf_program__attach(skeleton->progs.exec_ends));

	sources[FROM_NMI].link = attach_nmi(skeleton->progs.on_nmi);
	for (unsigned int source = FROM_TRACEPOINT; source < ARRAY_SIZE(sources); source++)
		/* That one can hang the C lookup; eviction_test shows how. */
		if (has_stats() || !strstr(sources[source].name, "delete_from_page_cache"))
			attach_tracepoint(source);
	for (int colour = 0; colour < COLOURS; colour++)
		attach_probe(colour);
	TRY(sched_getaffinity(0, sizeof(cpus), &cpus));
	for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
		if (CPU_ISSET(cpu, &cpus))
			sampler_restart_timer(cpu);
}

int sampler_drain(void)
{
	return TRY(ring_buffer__consume_n(ring, DRAIN_BATCH));
}

void sampler_set_version(int slot, uint64_t version)
{
	STORE(skeleton->bss->finished_versions[slot], version);
}

void sampler_stop(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(sources); i++)
		bpf_link__destroy(sources[i].link);
	for (size_t i = 0; i < ARRAY_SIZE(timers); i++)
		bpf_link__destroy(timers[i]);
	for (size_t i = 0; i < ARRAY_SIZE(probes); i++)
		bpf_link__destroy(probes[i]);
	while (sampler_drain())
		continue;
}

static void print_tally(const char *name, const struct tally *tally)
{
	ksft_print_msg("%-34s %10lu %12lu %12lu %6lu %8lu\n", name, tally->stacks, tally->valid,
		       tally->raw, tally->wrong, tally->unsteady);
}

struct tally sampler_report(void)
{
	struct tally sum = {};

	ksft_print_msg("%-34s %10s %12s %12s %6s %8s\n", "source", "stacks", "valid frames",
		       "raw frames", "wrong", "unsteady");
	for (size_t i = 0; i < ARRAY_SIZE(sources); i++) {
		const struct tally *tally = &sources[i].tally;

		print_tally(sources[i].name, tally);
		sum.stacks += tally->stacks;
		sum.valid += tally->valid;
		sum.raw += tally->raw;
		sum.wrong += tally->wrong;
		sum.unsteady += tally->unsteady;
	}
	print_tally("all", &sum);
	ksft_print_msg("%llu mms were followed from exec on\n", skeleton->bss->mms_seen);
	return sum;
}

bool every_source_resolved(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(sources); i++)
		if (!sources[i].barren && !sources[i].tally.valid)
			return false;
	return true;
}

long leaked_mms(void)
{
	int map = bpf_map__fd(skeleton->maps.live_mms);
	struct bpf_prog_info info = {};
	__u32 size = sizeof(info);
	long live = 0;
	__u64 mm;

	CHECK(skeleton->bss->mms_seen);
	while (!bpf_map_get_next_key(map, live ? &mm : NULL, &mm))
		live++;
	TRY(bpf_prog_get_info_by_fd(bpf_program__fd(skeleton->progs.mm_is_freed), &info, &size));
	return live - info.recursion_misses;
}
