// SPDX-License-Identifier: GPL-2.0
/* Files as linkers write them, damaged files, and the places where files live. */
#include <fcntl.h>
#include <linux/kernel-page-flags.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "lib/capture.h"
#include "lib/files.h"
#include "lib/fixture.h"
#include "lib/kernel.h"
#include "lib/mounts.h"
#include "lib/runner.h"

#define GIB (1024ULL * 1024 * 1024)

static const struct good_file {
	const char *name, *description;
	unsigned int id_size;
} good_files[] = {
	{ "ld-bfd", "GNU ld's output", 20 },
	{ "ld-gold", "gold's output", 20 },
	{ "ld-lld", "lld's output", 20 },
	{ "ld-mold", "mold's output", 20 },
	{ "go", "Go's output", 20 },
	{ "rustc", "rustc's output", 20 },
	{ "elf32", "an ELF32 file", 20 },
	{ "stripped", "a stripped file", 20 },
	{ "id-8", "an ID of 8 bytes", 8 },
	{ "id-16", "an ID of 16 bytes", 16 },
	{ "odd-far", "a note far into the file", 20 },
	{ "odd-header-across-pages", "a note header across a page boundary", 20 },
	{ "odd-id-across-pages", "an ID across a page boundary", 20 },
	{ "odd-vendor", "an ID after another vendor's note of type 3", 20 },
	{ "odd-after-long", "an ID after one that is too long", 20 },
	{ "odd-many-notes", "an ID after 200 other notes", 20 },
};

static const struct bad_file {
	const char *name, *description, *reason;
} bad_files[] = {
	{ "no-id", "a file with no ID", "raw_no_id" },
	{ "id-32", "an ID of 32 bytes", "raw_id_too_long" },
	{ "big-endian", "the other byte order", "raw_not_elf" },
	{ "bad-empty", "an empty file", "raw_not_elf" },
	{ "bad-script", "a file that is not ELF", "raw_not_elf" },
	{ "bad-relocatable", "a relocatable object", "raw_not_elf" },
	{ "bad-cut-header", "a file that ends in its header", "raw_not_elf" },
	{ "bad-cut-table", "a file that ends in its program headers", "raw_truncated" },
	{ "bad-cut-id", "a file that ends in its ID", "raw_truncated" },
	{ "bad-offset-past-32-bits", "a note 4 GiB past the end", "raw_truncated" },
	{ "bad-entry-size", "a wrong e_phentsize", "raw_malformed" },
	{ "bad-table-overflow", "an e_phoff that overflows", "raw_malformed" },
	{ "bad-segment-overflow", "a p_filesz that overflows", "raw_malformed" },
	{ "bad-name-overflow", "an n_namesz that overflows", "raw_malformed" },
	{ "bad-id-overflow", "an n_descsz that overflows", "raw_malformed" },
	{ "bad-many-pages", "an ID after notes on 100 pages", "raw_file_budget" },
};

static void good_file(const void *argument)
{
	const struct good_file *file = argument;
	const struct fixture *fixture = fixture_load(file->name);
	/* Crafted files have no function, and then any offset will do. */
	uint64_t offset = fixture->functions[0].start;

	CHECK_EQUAL(fixture->id.size, file->id_size);
	copy_file(fixture->path, "file");
	expect_id_at(map_file("file", offset & -PAGE, PAGE) + offset % PAGE, fixture->id, offset);
}

static void bad_file(const void *argument)
{
	const struct bad_file *file = argument;

	copy_file(fixture_path(file->name), "file");
	expect_raw_at(map_file("file", 0, PAGE), file->reason);
}

static void deleted_file(const void *unused)
{
	const struct fixture *fixture = fixture_load("ld-bfd");
	char *map;

	fs_enter("ext4");
	copy_file(fixture->path, "file");
	map = map_file("file", PAGE, PAGE);
	TRY(unlink("file"));
	expect_id_at(map, fixture->id, PAGE);
}

static void memfd(const void *unused)
{
	const struct fixture *fixture = fixture_load("ld-bfd");

	expect_id_at(map_fd(memfd_copy(fixture->path), PAGE, PAGE), fixture->id, PAGE);
}

static void overlayfs(const void *unused)
{
	const struct fixture *lower = fixture_load("ld-bfd"), *upper = fixture_load("ld-lld");

	fs_enter("ext4");
	overlay_prepare();
	copy_file(lower->path, "lower/old");
	overlay_mount();
	copy_file(upper->path, "merged/new");
	expect_id_at(map_file("merged/old", PAGE, PAGE), lower->id, PAGE);
	expect_id_at(map_file("merged/new", PAGE, PAGE), upper->id, PAGE);
}

/* Writes an image's two headers at the start of @to. */
static struct id_note place_note(void *to, uint64_t note_offset)
{
	struct image image = image_from_seed(1);

	image.segment.p_offset = note_offset;
	memcpy(to, &image, offsetof(struct image, note));
	return image.note;
}

static uint64_t read_entry(const char *path, uint64_t index)
{
	int fd = TRY(open(path, O_RDONLY));
	uint64_t entry;

	CHECK_EQUAL(pread(fd, &entry, sizeof(entry), index * sizeof(entry)), sizeof(entry));
	close(fd);
	return entry;
}

static bool is_tail_page(const char *address)
{
	const uint64_t frame_mask = (1ULL << 55) - 1;
	uint64_t frame;

	(void)LOAD(*address);
	frame = read_entry("/proc/self/pagemap", (uintptr_t)address / PAGE) & frame_mask;
	return read_entry("/proc/kpageflags", frame) & 1 << KPF_COMPOUND_TAIL;
}

static void large_folio(const void *unused)
{
	const size_t size = 16 * PAGE, note_offset = 14 * PAGE - 24;
	char *content = shared_memory(size), *map;
	struct id_note note = place_note(content, note_offset);
	int fd;

	memcpy(content + note_offset, &note, sizeof(note));
	fs_enter(fs_supported("xfs") ? "xfs" : "ext4");
	fd = TRY(open("file", O_WRONLY | O_CREAT, 0755));
	write_at(fd, content, size, 0);
	close(fd);
	map = map_file("file", 0, size);
	/* Without huge pages, as on PREEMPT_RT, the page cache has only small folios. */
	CHECK_EQUAL(is_tail_page(map + note_offset),
		    !access("/sys/kernel/mm/transparent_hugepage", F_OK));
	expect_id_at(map + 5 * PAGE, id_from_seed(1), 5 * PAGE);
}

static void mapping_beyond_4_gib(const void *unused)
{
	image_create("file", 1);
	TRY(truncate("file", 6 * GIB));
	expect_id_at(map_file("file", 5 * GIB, PAGE) + 7, id_from_seed(1), 5 * GIB + 7);
	expect_id_at(map_file("file", 0, 6 * GIB) + 5 * GIB, id_from_seed(1), 5 * GIB);
}

static void note_beyond_4_gib(const void *unused)
{
	int fd = TRY(open("file", O_WRONLY | O_CREAT, 0755));
	struct image start = {};
	struct id_note note = place_note(&start, 4 * GIB + PAGE);

	write_at(fd, &start, sizeof(start), 0);
	write_at(fd, &note, sizeof(note), 4 * GIB + PAGE);
	close(fd);
	expect_id_at(map_file("file", 0, PAGE), id_from_seed(1), 0);
}

static char *map_data(int fd, int protection, int flags)
{
	char *map = mmap(NULL, PAGE, protection, flags | MAP_POPULATE, fd, 0);

	CHECK(map != MAP_FAILED);
	return map;
}

static void block_device(const void *unused)
{
	char *map;

	image_create("disk", 1);
	map = map_data(loop_open("disk", O_RDONLY), PROT_READ, MAP_SHARED);
	CHECK(!memcmp(map, ELFMAG, SELFMAG));
	expect_raw_at(map, "raw_special_file");
}

static void character_device(const void *unused)
{
	expect_raw_at(map_data(TRY(open("/dev/zero", O_RDONLY)), PROT_READ, MAP_PRIVATE), NULL);
}

static void secretmem(const void *unused)
{
	int fd = TRY(syscall(SYS_memfd_secret, 0));
	struct image *map;

	TRY(ftruncate(fd, PAGE));
	map = (void *)map_data(fd, PROT_READ | PROT_WRITE, MAP_SHARED);
	*map = image_from_seed(1);
	expect_raw_at(map, "raw_special_file");
}

static void stack_budget(const void *unused)
{
	/* Each takes over 200 of a stack's 4,096 reads, and a memfd is parsed for each stack. */
	const unsigned int count = 30, affordable = 16;
	const struct fixture *fixture = fixture_load("odd-many-notes");
	const struct stack *stack;
	struct chain chain = {};
	unsigned int valid = 0;
	char *map;

	copy_file(fixture->path, "file");
	for (unsigned int i = 0; i < count; i++) {
		map = map_fd(memfd_copy("file"), 0, PAGE);
		chain_push(&chain, map);
	}
	stack = capture_chain(&chain, HOW());
	for (unsigned int i = 0; i < count; i++) {
		if (frame_is_valid(stack, i))
			expect_valid(stack, i, fixture->id, 0);
		else
			expect_raw(stack, i);
		valid += frame_is_valid(stack, i);
	}
	CHECK(valid >= affordable);
	CHECK(valid < count);
	expect_growth("raw_stack_budget", count - valid);
	expect_id_at(map, fixture->id, 0);
}

int main(int argc, char **argv)
{
	scratch_init();
	capture_init();
	for (size_t i = 0; i < ARRAY_SIZE(good_files); i++)
		test_add(good_file, &good_files[i], BOTH_WAYS, "%s resolves",
			 good_files[i].description);
	for (size_t i = 0; i < ARRAY_SIZE(bad_files); i++)
		test_add(bad_file, &bad_files[i], BOTH_WAYS, "%s is %s", bad_files[i].description,
			 bad_files[i].reason);
	test_add(deleted_file, NULL, BOTH_WAYS, "a deleted file resolves");
	test_add(memfd, NULL, BOTH_WAYS, "a memfd resolves");
	test_add(overlayfs, NULL, BOTH_WAYS, "files in both layers of overlayfs resolve");
	test_add(large_folio, NULL, BOTH_WAYS, "a note inside a large folio resolves");
	test_add(mapping_beyond_4_gib, NULL, BOTH_WAYS, "mappings beyond 4 GiB resolve");
	test_add(note_beyond_4_gib, NULL, BOTH_WAYS, "a note beyond 4 GiB resolves");
	test_add(block_device, NULL, BOTH_WAYS, "a block device holding ELF is raw_special_file");
	test_add(character_device, NULL, BOTH_WAYS, "a character device is raw");
	test_add(secretmem, NULL, BOTH_WAYS, "secretmem holding ELF is raw_special_file");
	test_add(stack_budget, NULL, BOTH_WAYS, "a stack of costly files ends in raw_stack_budget");
	test_run_all(argc, argv);
}
