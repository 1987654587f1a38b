// SPDX-License-Identifier: GPL-2.0
#include "capture.h"
#include "other.h"

struct other other;

static void *run_other(void *unused)
{
	pin_to_cpu(1);
	STORE(other.tid, gettid());
	WAIT_FOR(LOAD(other.go));
	if (other.call[0])
		TRY(chain_call(&other.chain, other.call));
	else
		chain_probe(&other.chain);
	return NULL;
}

void start_other(void)
{
	pin_to_cpu(0);
	other.thread = start_thread(run_other, NULL);
	WAIT_FOR(LOAD(other.tid));
}

void hold_other_at(const char *place)
{
	hold_at(place, other.tid);
	STORE(other.go, true);
	WAIT_FOR(is_held());
}

void release_other(void)
{
	hold_release();
	pthread_join(other.thread, NULL);
}
