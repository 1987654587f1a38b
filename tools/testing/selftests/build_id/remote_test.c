// SPDX-License-Identifier: GPL-2.0
/* Files on FUSE, which keeps no ctime, and reads from 9p that land late. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "lib/capture.h"
#include "lib/files.h"
#include "lib/fixture.h"
#include "lib/fuse.h"
#include "lib/kernel.h"
#include "lib/mounts.h"
#include "lib/other.h"
#include "lib/runner.h"

enum seed { OLD, NEW };

static char *map_from_fuse(void)
{
	if (!fs_supported("fuse"))
		skip("the kernel lacks FUSE");
	image_create("file", OLD);
	fuse_serve("file", "fuse");
	/* Brings the header in. */
	copy_file("fuse/file", "copy");
	return map_file("fuse/file", PAGE, PAGE);
}

static void expect_parsed(const char *map, struct id id)
{
	expect_valid(capture_address(map, HOW()), 0, id, PAGE);
	expect_growth("frames_page_cache", 1);
	expect_id_at(map, id, PAGE);
}

static void fuse_file(const void *unused)
{
	char *map = map_from_fuse();

	expect_parsed(map, id_from_seed(OLD));
	expect_parsed(map, id_from_seed(OLD));
}

static void fuse_file_with_writer(const void *unused)
{
	char *map = map_from_fuse();
	int fd = TRY(open("fuse/file", O_WRONLY));

	expect_parsed(map, id_from_seed(OLD));
	image_write(fd, NEW);
	expect_parsed(map, id_from_seed(NEW));
}

/* statfs() gives the type of the server's file system. */
static bool is_on_9p(const char *path)
{
	FILE *mounts = fopen("/proc/self/mountinfo", "re");
	struct statx status;
	bool found = false;
	char line[1024];

	CHECK(mounts);
	TRY(statx(AT_FDCWD, path, 0, STATX_MNT_ID, &status));
	while (fgets(line, sizeof(line), mounts))
		found |= atol(line) == status.stx_mnt_id && strstr(line, " - 9p ");
	fclose(mounts);
	return found;
}

/* The read lands in the page of a file that has no writer and no mapping left. */
static void late_direct_read(const void *unused)
{
	char *remote = installed("data/ld-lld"), *map, *target;
	const struct id new = fixture_load("ld-lld")->id;
	int fd;

	if (!is_on_9p(remote))
		skip("the tests are not installed on 9p");
	map = image_map_new("file", OLD);
	expect_id_at(map, id_from_seed(OLD), PAGE);
	fd = TRY(open("file", O_RDWR));
	target = mmap(NULL, 2 * PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	CHECK(target != MAP_FAILED);
	close(fd);

	/* Or our own code could need 9p while the other thread is held in it. */
	TRY(mlockall(MCL_CURRENT));
	fd = TRY(open(remote, O_RDONLY | O_DIRECT));
	memcpy(other.call, (long[7]) { SYS_pread64, fd, (long)target, 2 * PAGE },
	       sizeof(other.call));
	start_other();
	hold_other_at("9p_client_req");
	TRY(munmap(target, 2 * PAGE));
	/* An executable mapping would fill the cache. */
	expect_valid(capture_address(map_file("file", PAGE, PAGE), HOW()), 0, id_from_seed(OLD),
		     PAGE);
	release_other();
	expect_id_at(map, new, PAGE);
}

int main(int argc, char **argv)
{
	scratch_init();
	capture_init();
	test_add(fuse_file, NULL, BOTH_WAYS, "a file on FUSE is parsed each time");
	test_add(fuse_file_with_writer, NULL, BOTH_WAYS,
		 "a file without a ctime resolves while it is open for writing");
	test_add(late_direct_read, NULL, WITH_CACHE,
		 "not stale after a direct read from 9p lands in a closed file");
	test_run_all(argc, argv);
}
