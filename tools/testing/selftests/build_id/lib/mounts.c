// SPDX-License-Identifier: GPL-2.0
#include <fcntl.h>
#include <linux/loop.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "files.h"
#include "mounts.h"
#include "util.h"

/* The images are sparse. XFS wants 300 MB. */
#define DISK_SIZE (320 << 20)

static const char *const types[] = { "tmpfs", "ramfs", "ext2", "ext4", "xfs", "btrfs" };

static bool is_mounted(const char *path)
{
	struct statx status;

	return !statx(AT_FDCWD, path, 0, 0, &status) &&
	       status.stx_attributes & STATX_ATTR_MOUNT_ROOT;
}

static void mount_once(const char *type, const char *path)
{
	if (!is_mounted(path) && mount(type, path, type, 0, NULL))
		fail("cannot mount %s on %s: %m", type, path);
}

void scratch_init(void)
{
	if (geteuid())
		ksft_exit_skip("must be run as root\n");
	/* Resolved now, in case the program lies under a mount point. */
	free(installed(""));
	TRY(unshare(CLONE_NEWNS));
	TRY(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL));
	mount_once("debugfs", "/sys/kernel/debug");
	mount_once("tracefs", "/sys/kernel/tracing");
	TRY(mount("tmpfs", SCRATCH, "tmpfs", 0, NULL));
	TRY(chdir(SCRATCH));
}

bool fs_supported(const char *type)
{
	return file_has_text("/proc/filesystems", text("\t%s\n", type));
}

int loop_open(const char *image, int mode)
{
	int control = TRY(open("/dev/loop-control", O_RDWR | O_CLOEXEC));
	struct loop_config config = {
		.fd = TRY(open(image, mode | O_CLOEXEC)),
		.info.lo_flags = LO_FLAGS_AUTOCLEAR,
	};
	char *device = text("/dev/loop%ld", TRY(ioctl(control, LOOP_CTL_GET_FREE)));
	int loop = TRY(open(device, mode | O_CLOEXEC));

	TRY(ioctl(loop, LOOP_CONFIGURE, &config));
	close(config.fd);
	close(control);
	return loop;
}

void mount_image(const char *image, const char *type, const char *target, unsigned long flags)
{
	int loop = loop_open(image, flags & MS_RDONLY ? O_RDONLY : O_RDWR);

	if (mount(realpath(text("/proc/self/fd/%d", loop), NULL), target, type, flags, NULL))
		fail("cannot mount %s as %s: %m", image, type);
	close(loop);
}

char *fs_image(const char *type)
{
	return text(SCRATCH "/%s.img", type);
}

static void make_image(const char *image, const char *type)
{
	char *mkfs = text("mkfs.%s", type);
	int fd = TRY(open(image, O_WRONLY | O_CREAT | O_CLOEXEC, 0600));

	TRY(ftruncate(fd, DISK_SIZE));
	close(fd);
	if (!strncmp(type, "ext", 3))
		run(mkfs, "-q", "-b4096", "-Elazy_journal_init", image, NULL);
	else if (!strcmp(type, "xfs"))
		run(mkfs, "-q", "-iexchange=1", image, NULL);
	else
		run(mkfs, "-q", image, NULL);
}

char *fs_mount(const char *type)
{
	char *path = text(SCRATCH "/%s", type), *image = fs_image(type);

	if (is_mounted(path))
		return path;
	mkdir(path, 0755);
	if (!strcmp(type, "tmpfs") || !strcmp(type, "ramfs")) {
		mount_once(type, path);
		return path;
	}
	if (access(image, F_OK))
		make_image(image, type);
	mount_image(image, type, path, MS_NOATIME);
	return path;
}

void fs_unmount(const char *type)
{
	TRY(chdir(SCRATCH));
	if (umount(type))
		fail("cannot unmount %s: %m", type);
}

void fs_unmount_all(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(types); i++)
		if (is_mounted(text(SCRATCH "/%s", types[i])))
			fs_unmount(types[i]);
}

void fs_enter(const char *type)
{
	char *directory = mkdtemp(text("%s/XXXXXX", fs_mount(type)));

	CHECK(directory);
	TRY(chdir(directory));
}

void mounts_unshare(void)
{
	TRY(unshare(CLONE_NEWNS));
}

void overlay_prepare(void)
{
	TRY(mkdir("lower", 0755));
	TRY(mkdir("upper", 0755));
	TRY(mkdir("work", 0755));
	TRY(mkdir("merged", 0755));
}

void overlay_mount(void)
{
	mounts_unshare();
	TRY(mount("overlay", "merged", "overlay", 0, "lowerdir=lower,upperdir=upper,workdir=work"));
}
