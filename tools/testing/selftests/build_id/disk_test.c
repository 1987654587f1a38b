// SPDX-License-Identifier: GPL-2.0
/*
 * A page that differs from the disk. Once it is evicted, the file has changed with
 * no writer, and an ID that was cached from that page must be gone.
 */
#include <fcntl.h>
#include <linux/ext4.h>
#include <linux/fs.h>
#include <linux/loop.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>

#include "lib/capture.h"
#include "lib/files.h"
#include "lib/kernel.h"
#include "lib/mounts.h"
#include "lib/runner.h"

enum seed { ON_DISK, IN_PAGE };

/* Whether the file is first mapped, and so cached, before the disk fails or after it. */
static bool mapped_early;

static void create_on_disk(const char *path, enum seed seed)
{
	int fd;

	image_create(path, seed);
	fd = TRY(open(path, O_RDONLY));
	TRY(fsync(fd));
	close(fd);
}

static void overwrite(const char *path, enum seed seed)
{
	int fd = TRY(open(path, O_WRONLY));

	image_write(fd, seed);
	close(fd);
}

/* Returns the second page. */
static char *map_whole(void)
{
	return map_file("file", 0, IMAGE_FILE_SIZE) + PAGE;
}

static char *map_and_look_up(void)
{
	char *map = map_whole();

	expect_id_at(map, id_from_seed(IN_PAGE), PAGE);
	return map;
}

/* The size is 0 if read() gives no image. */
static struct id id_by_reading(void)
{
	int fd = open("file", O_RDONLY);
	struct id id = {};
	struct image image;

	if (read(fd, &image, sizeof(image)) == sizeof(image) && image.note.header.n_descsz) {
		id.size = ID_MAX;
		memcpy(id.bytes, image.note.id, ID_MAX);
	}
	close(fd);
	return id;
}

/* @disk has a size of 0 if the disk holds no image. */
static void expect_disk(const char *map, struct id disk)
{
	const struct stack *stack = capture_address(map, HOW());
	struct id read;

	if (disk.size && frame_is_valid(stack, 0))
		expect_valid(stack, 0, disk, PAGE);
	else
		expect_raw(stack, 0);

	read = id_by_reading();
	CHECK(!memcmp(&read, &disk, sizeof(disk)));
	if (disk.size)
		expect_id_at(map, disk, PAGE);
	else
		expect_raw_at(map, NULL);
}

/* Unlike evict(), this maps nothing, so what the lookup remembers can stand. */
static void drop_header(int fd, char *map)
{
	unsigned char state = 1;

	UNTIL(!(state & 1)) {
		CHECK_EQUAL(posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED), 0);
		TRY(mincore(map - PAGE, PAGE, &state));
	}
}

/* Returns the error. Unlike fsync(), this leaves the journal alone. */
static int write_back(int fd)
{
	return sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WRITE_AND_WAIT) ? errno : 0;
}

/* The loop device's file is in SCRATCH. */
static bool write_back_to_full_disk(int fd)
{
	struct statfs usage;
	int error;

	TRY(statfs(SCRATCH, &usage));
	TRY(mount(NULL, SCRATCH, NULL, MS_REMOUNT,
		  text("nr_blocks=%ld", (long)(usage.f_blocks - usage.f_bfree))));
	error = write_back(fd);
	TRY(mount(NULL, SCRATCH, NULL, MS_REMOUNT, text("nr_blocks=%ld", (long)usage.f_blocks)));
	if (error)
		CHECK_EQUAL(error, ENOSPC);
	return error;
}

/* For a moment, the loop device ends after its first page. */
static bool write_back_to_broken_disk(int fd)
{
	struct loop_info64 info;
	struct stat status;
	int loop, error;

	TRY(fstat(fd, &status));
	loop = TRY(open(text("/dev/loop%u", minor(status.st_dev)), O_RDWR));
	TRY(ioctl(loop, LOOP_GET_STATUS64, &info));
	info.lo_sizelimit = PAGE;
	TRY(ioctl(loop, LOOP_SET_STATUS64, &info));
	error = write_back(fd);
	info.lo_sizelimit = 0;
	TRY(ioctl(loop, LOOP_SET_STATUS64, &info));
	close(loop);
	CHECK_EQUAL(error, EIO);
	return true;
}

static bool write_back_after_shutdown(int fd)
{
	TRY(ioctl(fd, EXT4_IOC_SHUTDOWN, &(__u32){ EXT4_GOING_FLAGS_NOLOGFLUSH }));
	CHECK_EQUAL(write_back(fd), EIO);
	return true;
}

/* Returns false if the write has succeeded after all. */
static bool lose_page(bool (*fail_to_write)(int fd), struct id disk)
{
	int fd = TRY(open("file", O_RDONLY));
	char *map = mapped_early ? map_and_look_up() : NULL;

	if (!fail_to_write(fd))
		return false;
	map = map ?: map_and_look_up();
	drop_header(fd, map);
	expect_disk(map, disk);
	return true;
}

static bool lose_page_to_full_disk(void)
{
	/* Turns the free blocks into holes, which a write must find room for. */
	TRY(ioctl(TRY(open(".", O_RDONLY)), FITRIM, &(struct fstrim_range){ .len = -1 }));
	image_create("file", IN_PAGE);
	return lose_page(write_back_to_full_disk, (struct id){});
}

/* Now and then the write needs no room. That file keeps its blocks, and another one is tried. */
static void full_disk(void)
{
	int tries = 0;

	UNTIL(lose_page_to_full_disk())
		TRY(rename("file", text("written%d", tries++)));
}

static void broken_disk(void)
{
	create_on_disk("file", ON_DISK);
	overwrite("file", IN_PAGE);
	lose_page(write_back_to_broken_disk, id_from_seed(ON_DISK));
}

static void shut_down(void)
{
	create_on_disk("file", ON_DISK);
	overwrite("file", IN_PAGE);
	lose_page(write_back_after_shutdown, (struct id){});
}

static void donor(void)
{
	struct move_extent move = { .len = IMAGE_FILE_SIZE / 4096 };
	const struct stack *stack;
	char *map;
	int fd;

	create_on_disk("other", ON_DISK);
	create_on_disk("file", IN_PAGE);
	map = mapped_early ? map_and_look_up() : NULL;
	fd = TRY(open("other", O_RDWR));
	move.donor_fd = TRY(open("file", O_WRONLY));
	TRY(ioctl(fd, EXT4_IOC_MOVE_EXT, &move));
	CHECK_EQUAL(move.moved_len, move.len);
	close(move.donor_fd);

	/* The donor keeps its old page. */
	map = map ?: map_whole();
	stack = capture_address(map, HOW(IN_SLEEPABLE));
	expect_valid(stack, 0, id_from_seed(IN_PAGE), PAGE);
	drop_header(TRY(open("file", O_RDONLY)), map);
	/* The blocks that it got in return are marked as unwritten. */
	expect_disk(map, (struct id){});
}

/* It compares pages and shares blocks, and does not need a file that is open for writing. */
static void deduplicated(void)
{
	struct {
		struct file_dedupe_range range;
		struct file_dedupe_range_info target;
	} request = { .range = { .src_length = IMAGE_FILE_SIZE, .dest_count = 1 } };
	char *map;
	int source;

	create_on_disk("file", IN_PAGE);
	create_on_disk("other", ON_DISK);
	overwrite("other", IN_PAGE);
	source = TRY(open("other", O_RDONLY));
	write_back_to_broken_disk(source);
	/* The first wait for the file's pages reports the old error once more. */
	fsync(source);
	map = map_and_look_up();

	request.target.dest_fd = TRY(open("file", O_RDONLY));
	TRY(ioctl(source, FIDEDUPERANGE, &request));
	CHECK_EQUAL(request.target.status, FILE_DEDUPE_RANGE_SAME);
	drop_header(request.target.dest_fd, map);
	expect_disk(map, id_from_seed(ON_DISK));
}

static const struct loss {
	void (*run)(void);
	const char *file_system, *description;
	bool mapped_early;
} losses[] = {
	{ donor, "ext4", "it was the donor in EXT4_IOC_MOVE_EXT", true },
	{ donor, "ext4", "it was the donor in EXT4_IOC_MOVE_EXT" },
	{ full_disk, "ext4", "writeback failed with ENOSPC", true },
	{ full_disk, "ext4", "writeback failed with ENOSPC" },
	{ broken_disk, "ext4", "writeback failed with EIO", true },
	{ broken_disk, "ext4", "writeback failed with EIO" },
	{ full_disk, "xfs", "writeback failed with ENOSPC", true },
	{ full_disk, "xfs", "writeback failed with ENOSPC" },
	{ broken_disk, "xfs", "writeback failed with EIO", true },
	{ broken_disk, "xfs", "writeback failed with EIO" },
	{ deduplicated, "xfs", "it was deduplicated against a page that the disk lacks", true },
	/* Last, since nothing can use the file system afterwards. */
	{ shut_down, "xfs", "a shutdown", true },
};

static void run_loss(const void *argument)
{
	const struct loss *loss = argument;

	if (!fs_supported(loss->file_system))
		skip("the kernel lacks this file system");
	fs_enter(loss->file_system);
	/* So that no write but the file's meets the failing disk. It may report an old error. */
	syncfs(TRY(open(".", O_RDONLY)));
	pin_to_cpu(0);
	mapped_early = loss->mapped_early;
	loss->run();
}

int main(int argc, char **argv)
{
	scratch_init();
	capture_init();
	for (const struct loss *loss = losses; loss < losses + ARRAY_SIZE(losses); loss++)
		test_add(run_loss, loss, WITH_CACHE, "not stale on %s when mapped %s %s",
			 loss->file_system, loss->mapped_early ? "before" : "after",
			 loss->description);
	test_run_all(argc, argv);
}
