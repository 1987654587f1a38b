// SPDX-License-Identifier: GPL-2.0
/* How many samples come out with every frame resolved. Needs two CPUs. */
#include "bench.h"
#include "lib/events.h"
#include "lib/kernel.h"
#include "sampler.h"

#define HZ 1000
#define TIMER_SAMPLES 2000
#define NMI_SAMPLES 200

static void rest(void)
{
	usleep(10000);
}

static void map_and_unmap(void)
{
	for (int i = 0; i < 100; i++)
		change_address_space();
}

static const struct scenario {
	const char *name;
	/* What the thread that is not sampled keeps doing. */
	void (*meanwhile)(void);
	enum work work;
} scenarios[] = {
	{ "nothing else happens", rest, WORK_LOOKUP },
	{ "another thread loops on mmap and munmap", map_and_unmap, WORK_LOOKUP },
	{ "a second lookup in the same timer interrupt", rest, WORK_TWO_LOOKUPS },
	{ "a second lookup in the same NMI", send_nmi, WORK_TWO_LOOKUPS },
};

static void measure(const struct scenario *scenario, const char *column)
{
	bool by_nmi = scenario->meanwhile == send_nmi;

	sampling_set_work(scenario->work);
	if (by_nmi)
		sampling_by_nmi();
	else
		sampling_by_timer(HZ);
	UNTIL(sample_count() >= (by_nmi ? NMI_SAMPLES : TIMER_SAMPLES))
		scenario->meanwhile();
	sampling_stop();

	if (scenario->work == WORK_TWO_LOOKUPS)
		share_resolved(0);
	report(scenario->name, column, share_resolved(scenario->work == WORK_TWO_LOOKUPS));
	report(scenario->name, "samples", by_nmi ? NMI_SAMPLES : TIMER_SAMPLES);
}

void bench_share(void)
{
	spinner_start();
	for (size_t i = 0; i < ARRAY_SIZE(scenarios); i++)
		measure(&scenarios[i], "resolved");
	if (!has_cache())
		return;
	set_knobs(true, false);
	for (size_t i = 0; i < ARRAY_SIZE(scenarios); i++)
		measure(&scenarios[i], "cache off");
}
