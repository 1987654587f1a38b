// SPDX-License-Identifier: GPL-2.0
/* The same addresses with different frames, in one stack map. */
#include <bpf/bpf.h>
#include <fcntl.h>
#include <sys/mman.h>

#include "lib/capture.h"
#include "lib/files.h"
#include "lib/mounts.h"
#include "lib/runner.h"

/* Fixed, as are the IDs, so that which buckets are chosen is not a matter of luck. */
#define ADDRESS ((char *)0x1000000000)

static const struct how keeping = { .helper = GET_STACKID, .keep = true };

static void empty_the_map(void)
{
	__u32 key;

	while (!bpf_map_get_next_key(capture_stack_map(), NULL, &key))
		TRY(bpf_map_delete_elem(capture_stack_map(), &key));
}

static void map_at(char *place, int fd)
{
	CHECK(mmap(place, PAGE, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_FIXED, fd, PAGE) == place);
}

static long store(uint64_t seed, struct how how)
{
	const struct stack *stack = capture_address(ADDRESS, how);

	expect_valid(stack, 0, id_from_seed(seed), PAGE);
	return stack->ret;
}

static long store_new_file(uint64_t seed, struct how how)
{
	char *name = text("%lu", seed);

	image_create(name, seed);
	map_at(ADDRESS, TRY(open(name, O_RDONLY)));
	return store(seed, how);
}

static const struct stack *stored(long stack_id)
{
	static struct stack stack = { .ips = { (uintptr_t)ADDRESS } };

	read_stack_map(stack_id, &stack);
	return &stack;
}

static void raw_then_resolved(const void *unused)
{
	long raw, resolved;

	empty_the_map();
	fs_enter("ext4");
	image_create("file", 1);
	evict("file");
	map_at(ADDRESS, TRY(open("file", O_RDONLY)));
	raw = capture_address(ADDRESS, keeping)->ret;
	expect_raw(stored(raw), 0);

	/* Brings the header in. */
	copy_file("file", "copy");
	resolved = store(1, keeping);
	CHECK(resolved != raw);
	CHECK_EQUAL(store(1, keeping), resolved);
	expect_raw(stored(raw), 0);
}

/* As in two processes of one program, with address space randomization. */
static void resolved_at_two_addresses(const void *unused)
{
	char *const places[] = { ADDRESS, ADDRESS + PAGE };
	long stack_ids[2];
	int fd;

	empty_the_map();
	image_create("file", 1);
	fd = TRY(open("file", O_RDONLY));
	for (int i = 0; i < 2; i++)
		expect_raw(capture_address(places[i], keeping), 0);
	for (int i = 0; i < 2; i++) {
		const struct stack *stack;

		map_at(places[i], fd);
		stack = capture_address(places[i], keeping);
		expect_valid(stack, 0, id_from_seed(1), PAGE);
		stack_ids[i] = stack->ret;
	}
	CHECK_EQUAL(stack_ids[1], stack_ids[0]);
}

static void binaries_share_addresses(const void *unused)
{
	long stack_ids[3];

	empty_the_map();
	for (int i = 0; i < 3; i++)
		stack_ids[i] = store_new_file(i, keeping);
	for (int i = 0; i < 3; i++) {
		expect_valid(stored(stack_ids[i]), 0, id_from_seed(i), PAGE);
		CHECK_EQUAL(store_new_file(i, keeping), stack_ids[i]);
	}
}

static void reuse_replaces(const void *unused)
{
	struct how reusing = keeping;
	long first;

	empty_the_map();
	reusing.flags = BPF_F_REUSE_STACKID;
	first = store_new_file(1, reusing);
	CHECK_EQUAL(store_new_file(2, reusing), first);
}

int main(int argc, char **argv)
{
	scratch_init();
	capture_init();
	test_add(raw_then_resolved, NULL, BOTH_WAYS,
		 "a stack first stored raw is stored again once it resolves");
	test_add(resolved_at_two_addresses, NULL, BOTH_WAYS,
		 "stacks that resolve to the same frames can all be stored again");
	test_add(binaries_share_addresses, NULL, BOTH_WAYS,
		 "binaries that share addresses each get a stack ID, and none is overwritten");
	test_add(reuse_replaces, NULL, BOTH_WAYS, "BPF_F_REUSE_STACKID still replaces in place");
	test_run_all(argc, argv);
}
