// SPDX-License-Identifier: GPL-2.0
/* Every way in which a file's content changes under its cached ID. */
#include <fcntl.h>
#include <linux/ext4.h>
#include <linux/fs.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "lib/capture.h"
#include "lib/files.h"
#include "lib/fixture.h"
#include "lib/kernel.h"
#include "lib/mounts.h"
#include "lib/pinned.h"
#include "lib/runner.h"

/* XFS's header comes with xfsprogs, not with the kernel. */
struct exchange_range {
	__s32 other, padding;
	__u64 other_offset, offset, length, flags;
};

#define XFS_IOC_EXCHANGE_RANGE _IOW('X', 129, struct exchange_range)

enum seed { OLD, NEW, NEWER };

/* Makes a file with that ID, and makes sure that the cache has it. */
static char *prime_with(const char *path, uint64_t seed)
{
	char *map = image_map_new(path, seed);

	expect_id_at(map, id_from_seed(seed), PAGE);
	if (knobs_on && has_cache())
		expect_growth("frames_cache", 1);
	return map;
}

static char *prime(void)
{
	return prime_with("file", OLD);
}

/* In the old mapping and in a new one, which also gives the cache a chance to fill. */
static void expect_now(const char *map, enum seed seed)
{
	expect_id_at(map, id_from_seed(seed), PAGE);
	expect_id_at(map_file("file", PAGE, PAGE), id_from_seed(seed), PAGE);
}

/* For changes that drop the page, which only a sleepable lookup is sure to read again. */
static void expect_after_read(const char *map, enum seed seed)
{
	const struct stack *stack = capture_address(map, HOW());

	if (frame_is_valid(stack, 0))
		expect_valid(stack, 0, id_from_seed(seed), PAGE);
	else
		expect_raw(stack, 0);
	expect_valid(capture_address(map, HOW(IN_SLEEPABLE)), 0, id_from_seed(seed), PAGE);
	expect_now(map, seed);
}

static struct image *map_writable(int fd)
{
	void *map = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	CHECK(map != MAP_FAILED);
	return map;
}

static void by_cp(void)
{
	char *map = prime();

	image_create("other", NEW);
	copy_file("other", "file");
	expect_now(map, NEW);
}

static void by_pwrite(void)
{
	char *map = prime();
	struct stat before;
	int fd;

	TRY(stat("file", &before));
	fd = TRY(open("file", O_WRONLY));
	write_at(fd, id_from_seed(NEW).bytes, ID_MAX, offsetof(struct image, note.id));
	TRY(futimens(fd, (struct timespec[]){ before.st_atim, before.st_mtim }));
	close(fd);
	expect_now(map, NEW);
}

static void by_open_descriptor(void)
{
	char *map = prime();
	int fd = TRY(open("file", O_WRONLY));

	expect_now(map, OLD);
	image_write(fd, NEW);
	expect_now(map, NEW);
	image_write(fd, NEWER);
	close(fd);
	expect_now(map, NEWER);
}

static void by_shared_mapping(void)
{
	char *map = prime();
	int fd = TRY(open("file", O_RDWR));
	struct image *content = map_writable(fd);

	close(fd);
	expect_now(map, OLD);
	*content = image_from_seed(NEW);
	expect_now(map, NEW);
	/* The page is dirty already, so the file system does not hear of this store. */
	*content = image_from_seed(NEWER);
	TRY(munmap(content, PAGE));
	expect_now(map, NEWER);
}

static void by_truncate(void)
{
	char *map = prime();

	TRY(truncate("file", offsetof(struct image, note.id) + 4));
	expect_raw_at(map, "raw_truncated");
}

static void by_read_only_open(void)
{
	char *map = prime();

	close(TRY(open("file", O_RDONLY | O_TRUNC)));
	expect_raw_at(map, "raw_not_elf");
}

static void by_hole(void)
{
	char *map = prime();
	int fd = TRY(open("file", O_WRONLY));

	TRY(fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, PAGE));
	close(fd);
	expect_raw_at(map, NULL);
	/* The second of those lookups could read the hole. */
	expect_growth("raw_not_elf", 1);
}

static void by_direct_io(void)
{
	struct image *content = shared_memory(PAGE);
	char *map = prime();
	int fd = TRY(open("file", O_WRONLY | O_DIRECT));

	*content = image_from_seed(NEW);
	write_at(fd, content, PAGE, 0);
	close(fd);
	expect_after_read(map, NEW);
}

static void by_reflink(void)
{
	char *map = prime(), *source = prime_with("other", NEW);
	int fd = TRY(open("file", O_WRONLY));

	TRY(ioctl(fd, FICLONE, (int)TRY(open("other", O_RDONLY))));
	close(fd);
	expect_after_read(map, NEW);
	expect_id_at(source, id_from_seed(NEW), PAGE);
}

static void by_exchange(void)
{
	char *map = prime(), *partner = prime_with("other", NEW);
	const struct exchange_range range = {
		.other = TRY(open("other", O_RDWR)),
		.length = IMAGE_FILE_SIZE,
	};
	int fd = TRY(open("file", O_RDWR));

	TRY(ioctl(fd, XFS_IOC_EXCHANGE_RANGE, &range));
	close(fd);
	close(range.other);
	expect_after_read(map, NEW);
	expect_valid(capture_address(partner, HOW(IN_SLEEPABLE)), 0, id_from_seed(OLD), PAGE);
}

static void swap_with_boot_loader(const char *path)
{
	int fd = TRY(open(path, O_WRONLY));

	TRY(ioctl(fd, EXT4_IOC_SWAP_BOOT));
	close(fd);
}

static void by_boot_loader(void)
{
	char *map = prime();

	image_create("other", NEW);
	swap_with_boot_loader("other");
	swap_with_boot_loader("file");
	expect_after_read(map, NEW);
}

static void by_hard_link(void)
{
	char *map = prime();

	TRY(link("file", "link"));
	image_create("link", NEW);
	expect_now(map, NEW);
}

static void by_rename(void)
{
	char *map = prime();

	image_create("other", NEW);
	TRY(rename("other", "file"));
	expect_id_at(map, id_from_seed(OLD), PAGE);
	expect_now(map_file("file", PAGE, PAGE), NEW);
}

static void by_gaining_an_id(void)
{
	char *map;

	copy_file(fixture_path("no-id"), "file");
	map = map_file("file", PAGE, PAGE);
	expect_raw_at(map, "raw_no_id");
	image_create("file", NEW);
	expect_now(map, NEW);
}

static void by_memfd(void)
{
	int fd = TRY(memfd_create("file", 0));
	char *map;

	image_write(fd, OLD);
	/* No descriptor of a memfd counts as a writer, and this one is not even writable. */
	map = map_file(text("/proc/self/fd/%d", fd), PAGE, PAGE);
	expect_id_at(map, id_from_seed(OLD), PAGE);
	image_write(fd, NEW);
	expect_id_at(map, id_from_seed(NEW), PAGE);
	*map_writable(fd) = image_from_seed(NEWER);
	expect_id_at(map, id_from_seed(NEWER), PAGE);
}

static void by_pinned_page(void)
{
	char *map = prime();
	int fd = TRY(open("file", O_RDWR));
	struct image *content = map_writable(fd);
	struct pinned pinned = pin_memory(content, PAGE);

	TRY(munmap(content, PAGE));
	close(fd);
	expect_now(map, OLD);
	image_create("other", NEW);
	fill_pinned(&pinned, TRY(open("other", O_RDONLY)));
	expect_now(map, NEW);
}

static void by_copy_up(void)
{
	char *lower, *upper;

	overlay_prepare();
	image_create("lower/file", OLD);
	overlay_mount();
	TRY(chdir("merged"));
	lower = map_file("file", PAGE, PAGE);
	expect_id_at(lower, id_from_seed(OLD), PAGE);

	upper = prime_with("file", NEW);
	expect_id_at(lower, id_from_seed(OLD), PAGE);
	image_create("file", NEWER);
	expect_now(upper, NEWER);
	expect_id_at(lower, id_from_seed(OLD), PAGE);
}

static void by_overlay_mapping(void)
{
	overlay_prepare();
	overlay_mount();
	TRY(chdir("merged"));
	by_shared_mapping();
}

static ino_t prime_and_delete(uint64_t seed)
{
	struct stat status;

	TRY(munmap(prime_with("file", seed), PAGE));
	TRY(stat("file", &status));
	TRY(unlink("file"));
	return status.st_ino;
}

static void by_reused_number(void)
{
	ino_t last = 0, number;
	uint64_t seed = 0;
	int reuses = 0;

	UNTIL(reuses == 10) {
		number = prime_and_delete(seed++);
		reuses += number == last;
		last = number;
	}
}

/* XFS gives a new file the very struct inode of a deleted one with the same number. */
static void by_reused_address(void)
{
	uint64_t seed = 0;
	bool reused = false;

	UNTIL(reused) {
		prime_and_delete(seed++);
		usleep(20000);
		capture_arm(gettid(), NULL, HOW(IN_RAW_TRACEPOINT, "xfs_iget_recycle"));
		close(TRY(open("file", O_RDONLY | O_CREAT, 0755)));
		reused = capture_cancel();
		/* With no writer, only the old inode's end can have dropped its entry. */
		expect_raw_at(map_file("file", PAGE, PAGE), "raw_not_elf");
		TRY(unlink("file"));
	}
}

static void by_remount(void)
{
	char *map = prime(), *mount_point = fs_mount("ext4");

	TRY(mount(NULL, mount_point, NULL, MS_REMOUNT | MS_NOATIME | MS_RDONLY, NULL));
	expect_now(map, OLD);
	TRY(mount(NULL, mount_point, NULL, MS_REMOUNT | MS_NOATIME, NULL));
	image_create("file", NEW);
	expect_now(map, NEW);
}

static void by_change_while_unmounted(void)
{
	const struct image image = image_from_seed(NEW);
	char *directory = get_current_dir_name();
	int fd, block = 0, block_size;

	TRY(munmap(prime(), PAGE));
	fd = TRY(open("file", O_RDONLY));
	TRY(fsync(fd));
	TRY(ioctl(fd, FIBMAP, &block));
	TRY(ioctl(fd, FIGETBSZ, &block_size));
	close(fd);
	fs_unmount("ext4");

	fd = TRY(open(fs_image("ext4"), O_WRONLY));
	write_at(fd, &image, sizeof(image), (off_t)block * block_size);
	close(fd);

	fs_mount("ext4");
	TRY(chdir(directory));
	expect_after_read(map_file("file", PAGE, PAGE), NEW);
}

#define EVERYWHERE "tmpfs ext4 xfs btrfs"

static const struct way {
	void (*change)(void);
	const char *description, *file_systems;
} ways[] = {
	{ by_cp, "cp over the file", EVERYWHERE },
	{ by_pwrite, "pwrite with the timestamps restored", EVERYWHERE },
	{ by_open_descriptor, "writes to a descriptor that stays open", EVERYWHERE },
	{ by_shared_mapping, "stores to a shared mapping that stays writable", EVERYWHERE },
	{ by_truncate, "truncate", EVERYWHERE },
	{ by_read_only_open, "O_TRUNC with O_RDONLY", EVERYWHERE },
	{ by_hole, "hole punching", EVERYWHERE },
	{ by_gaining_an_id, "a file gains an ID", EVERYWHERE },
	{ by_direct_io, "direct I/O", "ext4 xfs btrfs" },
	{ by_reflink, "a reflink", "xfs btrfs" },
	{ by_exchange, "an exchange of ranges", "xfs" },
	{ by_boot_loader, "EXT4_IOC_SWAP_BOOT", "ext4" },
	{ by_hard_link, "a write through another link", "ext4" },
	{ by_rename, "a rename over the file", "ext4" },
	{ by_memfd, "writes to a memfd", "tmpfs" },
	{ by_pinned_page, "a write to a page pinned for DMA", "tmpfs" },
	{ by_copy_up, "overlayfs copy-up, with both mappings alive", "ext4" },
	{ by_overlay_mapping, "stores to a shared mapping through overlayfs", "ext4" },
	{ by_reused_number, "an inode number is reused", "ext4" },
	{ by_reused_address, "an inode's number and address are reused", "xfs" },
	{ by_remount, "remounting read-only and back", "ext4" },
	{ by_change_while_unmounted, "a change between two mounts", "ext4" },
};

struct change {
	const struct way *way;
	const char *file_system;
};

static void run_change(const void *argument)
{
	const struct change *change = argument;

	fs_enter(change->file_system);
	/* What a CPU remembers from before the change must go too. */
	pin_to_cpu(0);
	change->way->change();
}

static void lacking(const void *unused)
{
	skip("the kernel lacks this file system");
}

static void add_file_system(const char *type)
{
	if (!fs_supported(type)) {
		test_add(lacking, NULL, KNOBS_ON, "never stale on %s", type);
		return;
	}
	for (size_t i = 0; i < ARRAY_SIZE(ways); i++) {
		const struct change change = { &ways[i], type };

		if (strstr(ways[i].file_systems, type))
			test_add(run_change, KEEP(change), BOTH_WAYS, "not stale on %s after %s",
				 type, ways[i].description);
	}
}

int main(int argc, char **argv)
{
	scratch_init();
	capture_init();
	add_file_system("tmpfs");
	add_file_system("ext4");
	add_file_system("xfs");
	add_file_system("btrfs");
	test_run_all(argc, argv);
}
