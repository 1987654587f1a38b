// SPDX-License-Identifier: GPL-2.0
/* The checks that the other tests rely on must fail when they cannot look. */
#include <libgen.h>
#include <sys/mount.h>
#include <sys/wait.h>

#include "lib/kernel.h"
#include "lib/mounts.h"
#include "lib/runner.h"

static void check_growth(void)
{
	expect_growth("raw_exec", 0);
}

static void check_some_growth(void)
{
	expect_some_growth("stacks");
}

static void check_cache(void)
{
	has_cache();
}

static const struct check {
	const char *name, *file;
	void (*run)(void);
	enum test_modes modes;
} checks[] = {
	{ "expect_growth()", STATS_FILE, check_growth, KNOBS_ON },
	{ "expect_some_growth()", STATS_FILE, check_some_growth, KNOBS_ON },
	{ "wait_for_idle_slots()", STATS_FILE, wait_for_idle_slots, KNOBS_ON },
	{ "has_cache()", CACHE_KNOB, check_cache, WITH_CACHE },
};

static void fails_without_file(const void *argument)
{
	const struct check *check = argument;
	int status;

	if (!has_stats())
		skip("the C lookup has no such file");
	if (!spawn()) {
		mounts_unshare();
		if (!mount("tmpfs", dirname(text("%s", check->file)), "tmpfs", 0, NULL))
			check->run();
		_exit(KSFT_PASS);
	}
	TRY(wait(&status));
	CHECK(WIFEXITED(status) && WEXITSTATUS(status) == KSFT_FAIL);
}

int main(int argc, char **argv)
{
	scratch_init();
	for (size_t i = 0; i < ARRAY_SIZE(checks); i++)
		test_add(fails_without_file, &checks[i], checks[i].modes, "%s fails without %s",
			 checks[i].name, checks[i].file);
	test_run_all(argc, argv);
}
