// SPDX-License-Identifier: GPL-2.0
#include <dlfcn.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/swap.h>
#include <sys/wait.h>

#include "lib/files.h"
#include "lib/fixture.h"
#include "lib/kernel.h"
#include "lib/mounts.h"
#include "lib/runner.h"
#include "library.h"

off_t find_tables(const char *path)
{
	int fd = TRY(open(path, O_RDONLY));
	Elf64_Phdr segment = {};
	Elf64_Ehdr header;

	TRY(read(fd, &header, sizeof(header)));
	for (int i = 0; segment.p_type != PT_GNU_EH_FRAME; i++) {
		CHECK(i < header.e_phnum);
		TRY(pread(fd, &segment, sizeof(segment), header.e_phoff + i * sizeof(segment)));
	}
	close(fd);
	return segment.p_offset;
}

static void place_in_served_image(struct library *library, const char *type)
{
	TRY(mkdir("content", 0755));
	copy_file(library->path, "content/library");
	if (!strcmp(type, "ext4"))
		run("mkfs.ext4", "-q", "-b4096", "-O^has_journal", "-dcontent", "image", "4M",
		    NULL);
	else
		run("mksquashfs", "content", "image", "-noD", "-no-sparse", "-no-fragments", "-b",
		    "4K", NULL);
	library->server = fuse_serve("image", "fuse");
	library->image = "fuse/image";
	library->path = "mounted/library";
	TRY(mkdir("mounted", 0755));
	mount_image(library->image, type, "mounted", MS_RDONLY);
}

struct library place_library(const char *type)
{
	char *original = unwind_fixture("hop-padded.so");
	char *first = strndup(type, strcspn(type, " "));
	struct library library = { original, find_tables(original) };

	if (!strcmp(type, "installed"))
		return library;
	if (!fs_supported(first) || (strstr(type, "fuse") && !fs_supported("fuse")))
		skip("the kernel lacks this file system");
	if (strstr(type, " on fuse")) {
		place_in_served_image(&library, first);
	} else if (!strcmp(type, "fuse")) {
		copy_file(original, "library");
		library.server = fuse_serve("library", "fuse");
		library.path = "fuse/library";
	} else if (!strcmp(type, "overlay")) {
		fs_enter("ext4");
		overlay_prepare();
		copy_file(original, "lower/library");
		evict("lower/library");
		overlay_mount();
		library.path = "merged/library";
	} else {
		fs_enter(type);
		library.path = text("%s/library", get_current_dir_name());
		copy_file(original, library.path);
	}
	return library;
}

bool has_tables(const struct library *library)
{
	return is_resident(library->path, library->tables);
}

void evict_tables(const struct library *library)
{
	int fd = TRY(open(library->path, O_RDONLY));
	const double since = now();

	wait_for_idle_slots();
	fdatasync(fd);
	do
		posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
	while (has_tables(library) && keep_waiting(since, "the tables are evicted"));
	close(fd);
	if (library->image)
		evict(library->image);
}

void unmap_pages(hop_t *in_library)
{
	struct dl_find_object found;

	/* It has no data to lose. */
	TRY(_dl_find_object(in_library, &found));
	TRY(madvise(found.dlfo_map_start, found.dlfo_map_end - found.dlfo_map_start,
		    MADV_DONTNEED));
}

void with_swap(action_t *action)
{
	pid_t child;
	int status;

	fs_enter("ext4");
	TRY(-posix_fallocate(TRY(open("swap", O_WRONLY | O_CREAT, 0600)), 0, 1 << 20));
	run("mkswap", "-q", "swap", NULL);
	TRY(swapon("swap", 0));
	child = spawn();
	if (!child) {
		action();
		_exit(0);
	}
	TRY(waitpid(child, &status, 0));
	TRY(swapoff("swap"));
	CHECK_EQUAL(status, 0);
}

/* readelf is slow under emulation. */
static const struct id *id_of(const char *path)
{
	static struct {
		char *path;
		struct id id;
	} known[8];
	size_t i = 0;

	while (known[i].path && strcmp(known[i].path, path))
		CHECK(++i < ARRAY_SIZE(known));
	if (!known[i].path) {
		known[i].path = strdup(path);
		known[i].id = readelf_id(path);
	}
	return &known[i].id;
}

void learn_loaded_ids(void)
{
	Dl_info libc;

	CHECK(dladdr(dlsym(RTLD_NEXT, "getpid"), &libc));
	id_of(realpath(libc.dli_fname, NULL));
	id_of(realpath("/proc/self/exe", NULL));
	id_of(realpath(unwind_fixture("hop.so"), NULL));
}

void expect_place(__u64 address, const unsigned char *id, __u64 offset)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	unsigned long start, end, start_offset;
	const struct id *want;
	char rest[512];

	do
		CHECK(fscanf(maps, "%lx-%lx %*s %lx%511[^\n]", &start, &end, &start_offset,
			     rest) == 4);
	while (address >= end);
	fclose(maps);
	CHECK(address >= start && strchr(rest, '/'));
	want = id_of(strchr(rest, '/'));
	CHECK(want->size && !memcmp(id, want->bytes, want->size));
	CHECK_EQUAL(offset, address - start + start_offset);
}
