// SPDX-License-Identifier: GPL-2.0
/*
 * A lookup from inside the eviction of the very page that it wants.
 *
 * This hangs a kernel with the C lookup, so there it runs only when given a case's name.
 */
#include <fcntl.h>
#include <sys/syscall.h>

#include "lib/capture.h"
#include "lib/files.h"
#include "lib/kernel.h"
#include "lib/mounts.h"
#include "lib/runner.h"

static void lookup_during_eviction(const void *open_mode)
{
	const int mode = *(const int *)open_mode;
	const struct stack *stack;
	struct chain chain = {};
	int fd;

	fs_enter("ext4");
	image_create("file", 1);
	fd = TRY(open("file", mode));
	TRY(fdatasync(fd));
	chain_push(&chain, map_fd(fd, PAGE, PAGE));

	capture_arm(gettid(), &chain, HOW(IN_RAW_TRACEPOINT, "mm_filemap_delete_from_page_cache"));
	UNTIL(capture_is_done())
		TRY(chain_syscall(&chain, SYS_fadvise64, fd, 0, 0, POSIX_FADV_DONTNEED));
	stack = capture_collect();

	if (knobs_on && has_cache() && mode == O_RDONLY) {
		expect_valid(stack, 0, id_from_seed(1), PAGE);
	} else {
		expect_raw(stack, 0);
		expect_growth("raw_not_resident", 1);
	}
}

int main(int argc, char **argv)
{
	static const int read_only = O_RDONLY, writable = O_RDWR;

	scratch_init();
	if (!has_stats() && argc == 1)
		ksft_exit_skip("this would hang the C lookup; to see that, pass 'eviction'\n");
	capture_init();
	test_add(lookup_during_eviction, &read_only, BOTH_WAYS,
		 "a lookup during the eviction of its header returns");
	test_add(lookup_during_eviction, &writable, BOTH_WAYS,
		 "a lookup during the eviction of an uncached file's header returns");
	test_run_all(argc, argv);
}
