// SPDX-License-Identifier: GPL-2.0
/* Unwinding by tables that are unread, damaged or rewritten. */
#include <dlfcn.h>
#include <fcntl.h>
#include <setjmp.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "lib/files.h"
#include "lib/kernel.h"
#include "unwind/cases.h"
#include "unwind/library.h"

/* Offsets in .eh_frame_hdr. */
#define FRAMES_POINTER 4
#define FIRST_ENTRY 12

static struct library library;
static hop_t *hop;

static void capture_until_whole(void)
{
	unmap_pages(hop);
	evict_tables(&library);
	capture();
	expect_start(&result->kfunc);
	CHECK_EQUAL(result->end, END_NOT_RESIDENT);
	expect_some_growth("unwind_stop_not_resident");
	UNTIL(result->end == END_WHOLE) {
		usleep(1000);
		capture();
		expect_start(&result->kfunc);
	}
	expect_whole();
}

static void unread_tables(const void *type)
{
	library = place_library(type);
	hop = load_symbol(library.path, "hop");
	sampler_watch(AT_TIMER, getpid());
	visit(hop, NULL, capture_until_whole);
}

static void read_ahead(const void *type)
{
	library = place_library(type);
	evict_tables(&library);
	/* An earlier case may have made the reader pause for this file. */
	WAIT_FOR(map_file(library.path, 0, PAGE) && has_tables(&library));
}

static jmp_buf out_of_hop;

static void capture_until_code_is_read(void)
{
	long analyses = -1;

	TRY(madvise((char *)hop - 16 * PAGE, 16 * PAGE, MADV_DONTNEED));
	evict_tables(&library);
	UNTIL(analyses == stat_now("unwind_code_misses")) {
		wait_for_idle_slots();
		analyses = stat_now("unwind_code_misses");
		capture();
	}
	CHECK(has_tables(&library));
	longjmp(out_of_hop, 1);
}

static off_t offset_in_file(void *address)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	unsigned long start, end, offset;

	do
		CHECK(maps && fscanf(maps, "%lx-%lx %*s %lx%*[^\n]", &start, &end, &offset) == 3);
	while ((uintptr_t)address >= end);
	fclose(maps);
	return (uintptr_t)address - start + offset;
}

/* The search for a prologue needs a page that the process does not. */
static void unread_code(const void *unused)
{
	if (!fs_supported("fuse"))
		skip("the kernel lacks FUSE");
	copy_file(unwind_fixture("endless.so"), "library");
	library = (struct library){ "fuse/library", .server = fuse_serve("library", "fuse") };
	hop = load_symbol(library.path, "hop");
	library.tables = offset_in_file(hop) - 1;
	sampler_watch(AT_RAW_TRACEPOINT, getpid());
	if (!setjmp(out_of_hop))
		hop(capture_until_code_is_read);
}

static const struct damage {
	const char *description;
	enum { IN_HEADER, IN_FRAMES } place;
	off_t offset;
	size_t size;
	unsigned char byte;
} *damage, damages[] = {
	{ "an unknown version", IN_HEADER, 0, 1, 9 },
	{ "more entries than the file holds", IN_HEADER, 8, 4, 0x7f },
	{ "an FDE outside the file", IN_HEADER, FIRST_ENTRY + 4, 4, 0x7f },
	{ "a CIE that is too long", IN_FRAMES, 0, 4, 0x7f },
	{ "an unknown augmentation", IN_FRAMES, 10, 1, '?' },
	{ "an unknown instruction", IN_FRAMES, 17, 1, 0x1d },
};

static void damage_tables(void)
{
	int fd = TRY(open(library.path, O_RDWR));
	off_t at = library.tables + damage->offset;
	unsigned char bytes[4];
	__s32 distance;

	TRY(pread(fd, &distance, sizeof(distance), library.tables + FRAMES_POINTER));
	if (damage->place == IN_FRAMES)
		at += FRAMES_POINTER + distance;
	write_at(fd, memset(bytes, damage->byte, sizeof(bytes)), damage->size, at);
	close(fd);
}

static hop_t *load_copy(const char *name, const char *copy)
{
	copy_file(unwind_fixture(name), copy);
	return load_symbol(copy, "hop");
}

static void bad_tables(const void *argument)
{
	hop_t *other_hop;

	damage = argument;
	library.path = "./library";
	hop = load_copy("hop.so", library.path);
	other_hop = load_copy("hop.so", "./other");
	library.tables = find_tables(library.path);
	sampler_watch(AT_TIMER, getpid());
	/* The second time, the flaw is remembered. */
	visit(hop, damage_tables, capture);
	hop(capture);
	expect_start(&result->kfunc);
	CHECK_EQUAL(depth_of(&result->kfunc), 2);
	CHECK_EQUAL(result->end, END_STOPPED);
	expect_growth("unwind_stop_bad_tables", 2);

	visit(other_hop, NULL, capture);
	expect_whole();
}

static void huge_tables(const void *unused)
{
	hop = load_symbol(unwind_fixture("worst.so"), "restores");
	read_all_tables();
	sampler_watch(AT_TIMER, getpid());
	visit(hop, NULL, capture);
	expect_start(&result->kfunc);
	CHECK_EQUAL(result->end, END_STOPPED);
	expect_growth("unwind_stop_budget", 1);
}

/* Returns the offset of the innermost return address, which both versions must share. */
static long expect_whole_through(hop_t *through)
{
	/* Rules are cached only once the reader has seen the file. */
	wait_for_idle_slots();
	for (int i = 0; i < 2; i++) {
		visit(through, NULL, capture);
		expect_whole();
	}
	return callers.at[0] - (uintptr_t)through;
}

static void one_id(const void *unused)
{
	pin_to_cpu(0);
	sampler_watch(AT_RAW_TRACEPOINT, getpid());
	CHECK_EQUAL(expect_whole_through(load_copy("hop.so", "./first")),
		    expect_whole_through(load_copy("hop-larger.so", "./second")));
}

enum rewrite { BY_COPY, BY_WRITE, BY_OPEN_WRITER, BY_MAPPING, NR_REWRITES };

struct rewriting {
	const char *type;
	enum rewrite how;
};

static void rewritten(const void *argument)
{
	const struct rewriting *rewriting = argument;
	const char *new_path = unwind_fixture("hop-larger.so");
	char *shared = NULL, *new_bytes;
	struct stat before;
	void *handle;
	long offset;
	int fd = -1;

	pin_to_cpu(0);
	fs_enter(rewriting->type);
	copy_file(unwind_fixture("hop.so"), "library");
	TRY(stat("library", &before));
	new_bytes = map_file(new_path, 0, before.st_size);
	handle = dlopen("./library", RTLD_NOW);
	CHECK(handle);
	if (rewriting->how >= BY_OPEN_WRITER)
		fd = TRY(open("library", O_RDWR));
	if (rewriting->how == BY_MAPPING) {
		shared = mmap(NULL, before.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
		CHECK(shared != MAP_FAILED && !close(fd));
		/* Dirty already, so that the rewrite causes no fault. */
		memcpy(shared, map_file(unwind_fixture("hop.so"), 0, before.st_size),
		       before.st_size);
	}
	sampler_watch(AT_RAW_TRACEPOINT, getpid());
	hop = dlsym(handle, "hop");
	offset = expect_whole_through(hop);

	if (rewriting->how == BY_COPY) {
		CHECK(!dlclose(handle));
		copy_file(new_path, "library");
		TRY(utimensat(AT_FDCWD, "library",
			      (struct timespec[]){ before.st_atim, before.st_mtim }, 0));
		hop = load_symbol("./library", "hop");
	} else if (rewriting->how == BY_MAPPING) {
		memcpy(shared, new_bytes, before.st_size);
	} else {
		write_at(fd >= 0 ? fd : TRY(open("library", O_RDWR)), new_bytes, before.st_size, 0);
	}
	__builtin___clear_cache((char *)hop - 256, (char *)hop + 256);
	CHECK_EQUAL(expect_whole_through(hop), offset);
}

int main(int argc, char **argv)
{
	static const char *const types[] = { "installed", "ext4", "xfs", "overlay", "fuse" };
	static const char *const rewrites[] = {
		"cp", "write() while it is mapped", "an earlier writer", "a shared mapping",
	};

	unwind_cases_init(CONTEXT(AT_TIMER) | CONTEXT(AT_RAW_TRACEPOINT));
	for (size_t i = 0; i < ARRAY_SIZE(types); i++) {
		const char *name = i ? types[i] : "the tests' own file system";

		test_add(unread_tables, types[i], KNOBS_ON, "a miss reads the tables, on %s", name);
		test_add(read_ahead, types[i], KNOBS_ON, "mmap() reads the tables, on %s", name);
	}
	for (size_t i = 0; i < ARRAY_SIZE(damages); i++)
		test_add(bad_tables, &damages[i], KNOBS_ON, "%s ends only that file's stacks",
			 damages[i].description);
	test_add(unread_code, NULL, KNOBS_ON, "a miss reads code that has no tables");
	test_add(huge_tables, NULL, KNOBS_ON, "huge tables end a stack at its budget");
	test_add(one_id, NULL, BOTH_WAYS, "two files with one build ID have their own rules");
	for (enum rewrite how = 0; how < NR_REWRITES; how++) {
		struct rewriting on_disk = { "ext4", how }, in_memory = { "tmpfs", how };

		test_add(rewritten, KEEP(on_disk), KNOBS_ON, "new rules after %s, on ext4",
			 rewrites[how]);
		test_add(rewritten, KEEP(in_memory), BOTH_WAYS, "new rules after %s, on tmpfs",
			 rewrites[how]);
	}
	test_run_all(argc, argv);
}
