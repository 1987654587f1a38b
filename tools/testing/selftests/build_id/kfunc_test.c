// SPDX-License-Identifier: GPL-2.0
/* bpf_file_build_id(), from an iterator over every mapping and from programs on exec. */
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "lib/events.h"
#include "lib/files.h"
#include "lib/fixture.h"
#include "lib/kernel.h"
#include "lib/mounts.h"
#include "lib/runner.h"
#include "progs/records.h"
#include "container.skel.h"
#include "kfunc.skel.h"
#include "vma_fields.skel.h"

#define MAX_MAPPINGS 65536

static const struct id no_id;
static struct kfunc *skeleton;

/* What readelf has said so far, shared between the cases because it is slow to start. */
static struct known_files {
	struct {
		dev_t device;
		ino_t inode;
		struct id id;
	} files[4096];
	unsigned int count;
} *known;

static struct id id_by_readelf(const char *path, const struct stat *status)
{
	unsigned int i;

	for (i = 0; i < known->count; i++)
		if (known->files[i].device == status->st_dev &&
		    known->files[i].inode == status->st_ino)
			return known->files[i].id;
	CHECK(i < ARRAY_SIZE(known->files));
	known->files[i].device = status->st_dev;
	known->files[i].inode = status->st_ino;
	known->files[i].id = readelf_id(path);
	known->count++;
	return known->files[i].id;
}

/* The list ends with a pid of 0. */
static struct file_record *list_mappings(void)
{
	struct file_record *records = calloc(MAX_MAPPINGS + 1, sizeof(*records));
	int iterator = open_iterator(skeleton->progs.each_mapping);
	size_t size = 0, got;

	CHECK(records);
	while ((got = TRY(read(iterator, (char *)records + size,
			       MAX_MAPPINGS * sizeof(*records) - size))))
		size += got;
	close(iterator);
	return records;
}

static const struct file_record *find(const struct file_record *record, pid_t pid, __u64 start)
{
	for (; record->pid; record++)
		if (record->pid == pid && record->start == start)
			return record;
	fail("the mapping at %#llx of process %d is not listed", start, pid);
}

static const struct file_record *describe(const void *map)
{
	skeleton->bss->also_list = (uintptr_t)map;
	return find(list_mappings(), getpid(), (uintptr_t)map);
}

static void expect_id(const struct file_record *record, struct id id)
{
	const bool fits = id.size <= sizeof(record->small_id);

	CHECK_EQUAL(record->ret, id.size);
	CHECK(!memcmp(record->id, id.bytes, sizeof(record->id)));
	CHECK_EQUAL(record->small_ret, fits ? (long)id.size : -ENOSPC);
	CHECK(!memcmp(record->small_id, fits ? id.bytes : no_id.bytes, sizeof(record->small_id)));
}

static void expect_error(const struct file_record *record, int error)
{
	CHECK_EQUAL(record->ret, -error);
	CHECK(!memcmp(record->id, no_id.bytes, sizeof(record->id)));
}

static void expect_all_listed(const struct file_record *records, pid_t pid)
{
	FILE *maps = fopen(text("/proc/%d/maps", pid), "r");
	char line[PATH_MAX + 128], permissions[5];
	unsigned long start, inode;

	CHECK(maps);
	while (fgets(line, sizeof(line), maps)) {
		CHECK(sscanf(line, "%lx-%*x %4s %*x %*s %lu", &start, permissions, &inode) == 3);
		if (permissions[2] == 'x' && inode)
			CHECK(find(records, pid, start)->ret > 0);
	}
	fclose(maps);
}

static void every_mapping(const void *unused)
{
	pid_t workload = workload_start(fixture_path("workload-shared"), 3 * PATIENCE_SECONDS);
	const struct file_record *records;
	unsigned int checked = 0;

	TRY(kill(workload, SIGSTOP));
	records = list_mappings();
	expect_all_listed(records, getpid());
	expect_all_listed(records, workload);
	for (const struct file_record *record = records; record->pid; record++) {
		char *path = text("/proc/%d/map_files/%llx-%llx", record->pid, record->start,
				  record->end);
		struct stat status;
		struct id id;
		int fd = open(path, O_RDONLY);

		/* Other processes may have ended, or have their headers out of memory. */
		if (fd < 0)
			continue;
		TRY(fstat(fd, &status));
		id = id_by_readelf(text("/proc/%d/fd/%d", getpid(), fd), &status);
		close(fd);
		if (record->ret == -EAGAIN)
			continue;
		if (id.size)
			expect_id(record, id);
		else
			expect_error(record, ENOENT);
		checked++;
	}
	/* At least this program and the workload, with their C library and loader. */
	CHECK(checked >= 6);
	ksft_print_msg("%u mappings of %u files agree with readelf\n", checked, known->count);
	stop_child(workload);
}

static const struct file_record *exec_program(struct bpf_program *watcher)
{
	pid_t child;

	copy_file(fixture_path("workload-static"), "program");
	CHECK(bpf_program__attach(watcher));
	memset(&skeleton->bss->last_exec, 0, sizeof(skeleton->bss->last_exec));
	child = spawn();
	if (!child) {
		skeleton->bss->exec_pid = getpid();
		execl("./program", "program", NULL);
		_exit(KSFT_FAIL);
	}
	TRY(waitpid(child, NULL, 0));
	return &skeleton->bss->last_exec;
}

static void on_exec(const void *unused)
{
	expect_id(exec_program(skeleton->progs.on_exec), fixture_load("workload-static")->id);
}

static void in_lsm_hooks(const void *unused)
{
	if (libbpf_find_vmlinux_btf_id("file_open", BPF_LSM_MAC) < 0)
		skip("CONFIG_BPF_LSM is off");
	skeleton = kfunc__open();
	CHECK(skeleton);
	bpf_program__set_autoload(skeleton->progs.lsm_exec, true);
	bpf_program__set_autoload(skeleton->progs.lsm_open, true);
	TRY(kfunc__load(skeleton));
	CHECK(bpf_program__attach(skeleton->progs.lsm_open));
	expect_id(exec_program(skeleton->progs.lsm_exec), fixture_load("workload-static")->id);
	expect_error(&skeleton->bss->last_open, EBADF);
}

static const struct answer {
	const char *fixture;
	int error;
} answers[] = {
	{ "ld-bfd" },
	{ "id-8" },
	{ "id-16" },
	{ "no-id", ENOENT },
	{ "id-32", EOVERFLOW },
	{ "bad-script", ENOEXEC },
	{ "bad-entry-size", ENOEXEC },
	{ "bad-long-segments", E2BIG },
};

static void one_file(const void *argument)
{
	const struct answer *answer = argument;
	const struct file_record *record;

	copy_file(fixture_path(answer->fixture), "file");
	record = describe(map_file("file", 0, PAGE));
	if (answer->error)
		expect_error(record, answer->error);
	else
		expect_id(record, fixture_load(answer->fixture)->id);
}

static void special_file(const void *unused)
{
	char *map;

	image_create("disk", 1);
	map = mmap(NULL, PAGE, PROT_READ, MAP_SHARED | MAP_POPULATE,
		   loop_open("disk", O_RDONLY), 0);
	CHECK(map != MAP_FAILED);
	expect_error(describe(map), EINVAL);
}

static void absent_header(const void *unused)
{
	char *map;

	fs_enter("ext4");
	image_create("file", 1);
	evict("file");
	map = map_file("file", PAGE, PAGE);
	expect_error(describe(map), EAGAIN);
	if (knobs_on && has_cache()) {
		WAIT_FOR(stat_growth("cache_fills_background") > 0);
		expect_id(describe(map), id_from_seed(1));
	}
}

static void overlayfs(const void *unused)
{
	overlay_prepare();
	overlay_mount();
	TRY(chdir("merged"));
	expect_error(exec_program(skeleton->progs.on_exec), EOPNOTSUPP);
	expect_id(describe(map_file("program", 0, PAGE)), fixture_load("workload-static")->id);
}

static void documented_example(const void *unused)
{
	const struct id id = fixture_load("workload-static")->id;
	struct container *example = container__open_and_load();

	CHECK(example);
	overlay_prepare();
	copy_file(fixture_path("workload-static"), "lower/program");
	overlay_mount();
	TRY(container__attach(example));
	stop_child(workload_start("merged/program", PATIENCE_SECONDS));
	CHECK_EQUAL(example->bss->id_size, id.size);
	CHECK(!memcmp(example->bss->id, id.bytes, id.size));
}

static void old_iterator(const void *unused)
{
	struct vma_fields *old = vma_fields__open_and_load();
	__u64 sum;

	CHECK(old);
	CHECK_EQUAL(read(open_iterator(old->progs.each_mapping), &sum, sizeof(sum)), sizeof(sum));
}

int main(int argc, char **argv)
{
	scratch_init();
	known = shared_memory(sizeof(*known));
	skeleton = kfunc__open_and_load();
	CHECK(skeleton);
	test_add(every_mapping, NULL, BOTH_WAYS,
		 "an iterator lists every executable mapping of every process with its ID");
	test_add(on_exec, NULL, BOTH_WAYS, "a tracing program gets the ID on exec");
	test_add(in_lsm_hooks, NULL, KNOBS_ON,
		 "an LSM program gets the ID on exec, and EBADF for a file that is being opened");
	test_add(overlayfs, NULL, BOTH_WAYS,
		 "on overlayfs, the mapped file has an ID and the opened one gives EOPNOTSUPP");
	test_add(documented_example, NULL, KNOBS_ON,
		 "the manual's example gets the ID of a program on overlayfs");
	test_add(old_iterator, NULL, KNOBS_ON, "iterators that do not check vm_file still load");
	for (size_t i = 0; i < ARRAY_SIZE(answers); i++)
		test_add(one_file, &answers[i], BOTH_WAYS, "the kfunc gives %s for %s",
			 answers[i].error ? strerrorname_np(answers[i].error) : "the ID",
			 answers[i].fixture);
	test_add(special_file, NULL, BOTH_WAYS, "the kfunc gives EINVAL for a device");
	test_add(absent_header, NULL, BOTH_WAYS,
		 "the kfunc gives EAGAIN for an absent header, until the cache has it");
	test_run_all(argc, argv);
}
