// SPDX-License-Identifier: GPL-2.0
/* Addresses that are in no file, the vDSO, and what the caller's buffer ends up holding. */
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "lib/capture.h"
#include "lib/files.h"
#include "lib/fixture.h"
#include "lib/kernel.h"
#include "lib/mounts.h"
#include "lib/runner.h"

static char *map_anonymous(size_t size, int protection)
{
	char *map = mmap(NULL, size, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	CHECK(map != MAP_FAILED);
	return map;
}

static void move(void *from, size_t size, void *to)
{
	CHECK(mremap(from, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, to) == to);
}

static void junk(const void *unused)
{
	const uintptr_t values[] = { 1, 0, 0x1234, 0x4141414141414141, 1UL << 63, -4096UL, -1UL };
	struct chain chain = {};

	for (size_t i = 0; i < ARRAY_SIZE(values); i++)
		chain_push(&chain, (void *)values[i]);
	expect_all_raw(capture_chain(&chain, HOW()));
	expect_growth("raw_unmapped", chain.length);
	expect_all_raw(capture_chain(&chain, HOW(IN_SLEEPABLE)));
	expect_growth("raw_unmapped", chain.length);
}

static void anonymous_code(const void *unused)
{
	struct image *code = (void *)map_anonymous(PAGE, PROT_READ | PROT_WRITE | PROT_EXEC);

	*code = image_from_seed(1);
	expect_raw_at(code, "raw_anonymous");
}

static void vdso(const void *unused)
{
	char *start = (char *)dump_vdso(getpid(), "vdso");
	const struct id id = readelf_id("vdso");
	const struct stack *stack;
	struct chain chain = {};
	struct stat image;
	char *elsewhere;

	TRY(stat("vdso", &image));
	expect_id_at(start + 0x123, id, 0x123);
	expect_id_at(start + image.st_size - 1, id, image.st_size - 1);
	expect_growth("frames_vdso", 1);
	/* Its data pages are a special mapping too. */
	expect_raw_at(start - 1, NULL);

	/* Checkpoint/restore moves it. The C library must not read the time meanwhile. */
	elsewhere = map_anonymous(image.st_size, PROT_NONE);
	chain_push(&chain, elsewhere + 0x123);
	chain_push(&chain, start + 0x123);
	capture_arm(gettid(), &chain, HOW());
	move(start, image.st_size, elsewhere);
	chain_syscall(&chain, SYS_getppid);
	move(elsewhere, image.st_size, start);
	stack = capture_collect();
	expect_valid(stack, 0, id, 0x123);
	expect_raw(stack, 1);
}

#ifdef __x86_64__
static void vdso_32(const void *unused)
{
	pid_t pid = workload_start(fixture_path("vsyscall-32"), 1);
	uintptr_t start = dump_vdso(pid, "vdso");
	const struct stack *stack = capture_process(pid, HOW());

	stop_child(pid);
	expect_valid(stack, 0, readelf_id("vdso"), stack->ips[0] - start);
}
#endif

static void buffer_alignment(const void *unused)
{
	struct chain chain = {};

	chain_push(&chain, image_map_new("file", 1));
	chain_push(&chain, &chain);
	for (unsigned int misalign = 0; misalign <= MAX_MISALIGN; misalign++) {
		const struct stack *stack = capture_chain(&chain, HOW(.misalign = misalign));

		expect_valid(stack, 0, id_from_seed(1), PAGE);
		expect_raw(stack, 1);
	}
}

static void recycled_bucket(const void *unused)
{
	const struct how how = { .helper = GET_STACKID };
	const struct fixture *short_id = fixture_load("id-8");
	char *map = image_map_new("file", 1);

	/* A deleted stack's bucket is the next that its CPU takes. */
	pin_to_cpu(0);
	expect_valid(capture_address(map, how), 0, id_from_seed(1), PAGE);
	expect_raw(capture_address(&how, how), 0);
	expect_valid(capture_address(map, how), 0, id_from_seed(1), PAGE);
	copy_file(short_id->path, "short");
	expect_valid(capture_address(map_file("short", 0, PAGE), how), 0, short_id->id, 0);
}

static void each_vma_once(const void *argument)
{
	const unsigned int files = *(const unsigned int *)argument;
	char *maps[STACK_MAP_FRAMES];
	struct chain chain = {};

	for (unsigned int i = 0; i < files; i++)
		maps[i] = image_map_new(text("%u", i), i);
	for (unsigned int i = 0; i < STACK_MAP_FRAMES - 1; i++)
		chain_push(&chain, maps[i * 5 % files] + i);
	for (int sleepable = 0; sleepable < 2; sleepable++) {
		const struct stack *stack;

		change_address_space();
		stack = capture_chain(&chain, HOW(sleepable ? IN_SLEEPABLE : IN_SYSCALL));
		for (unsigned int i = 0; i < chain.length; i++)
			expect_valid(stack, i, id_from_seed(i * 5 % files), PAGE + i);
		/* To read a file, a sleepable lookup goes back to its VMA for a reference. */
		expect_growth("vmas", sleepable && !(knobs_on && has_cache()) ? 2 * files : files);
	}
}

static void split_mapping(const void *unused)
{
	const struct stack *stack;
	struct chain chain = {};
	char *map;

	image_create("file", 1);
	map = map_file("file", PAGE, 3 * PAGE);
	TRY(mprotect(map + PAGE, PAGE, PROT_NONE));
	for (int i = 0; i < 3; i++)
		chain_push(&chain, map + i * PAGE);
	chain_push(&chain, map_file("file", 0, PAGE));
	stack = capture_chain(&chain, HOW());
	for (int i = 0; i < 3; i++)
		expect_valid(stack, i, id_from_seed(1), (i + 1) * PAGE);
	expect_valid(stack, 3, id_from_seed(1), 0);
}

int main(int argc, char **argv)
{
	static const unsigned int file_counts[] = { 1, 16, STACK_MAP_FRAMES - 1 };

	scratch_init();
	capture_init();
	test_add(junk, NULL, BOTH_WAYS, "junk return addresses are raw_unmapped");
	test_add(anonymous_code, NULL, BOTH_WAYS, "anonymous code is raw_anonymous");
	test_add(vdso, NULL, BOTH_WAYS, "the vDSO resolves, also when it is moved");
#ifdef __x86_64__
	test_add(vdso_32, NULL, BOTH_WAYS, "the vDSO of a 32-bit process resolves");
#endif
	test_add(buffer_alignment, NULL, BOTH_WAYS,
		 "a dirty buffer of any alignment keeps nothing of its old content");
	test_add(recycled_bucket, NULL, BOTH_WAYS,
		 "a recycled stack map bucket keeps nothing of its old ID");
	test_add(split_mapping, NULL, BOTH_WAYS, "each mapping of one file has its own offset");
	for (size_t i = 0; i < ARRAY_SIZE(file_counts); i++)
		test_add(each_vma_once, &file_counts[i], BOTH_WAYS,
			 "126 interleaved frames hold each of %u VMAs once", file_counts[i]);
	test_run_all(argc, argv);
}
