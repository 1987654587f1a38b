// SPDX-License-Identifier: GPL-2.0
/* The two users of build IDs outside BPF: perf's MMAP2 records and PROCMAP_QUERY. */
#include <fcntl.h>
#include <sys/mman.h>

#include "lib/events.h"
#include "lib/files.h"
#include "lib/fixture.h"
#include "lib/kernel.h"
#include "lib/mounts.h"
#include "lib/runner.h"

struct mmap2_record {
	struct perf_event_header header;
	__u32 pid, tid;
	__u64 address, length, offset;
	__u8 id_size, reserved[3], id[ID_MAX];
};

/* Each of the two maps the file anew. The size is 0 if the kernel gives no ID. */
static struct id ask_perf(const char *path)
{
	struct perf_event_attr attr = {
		.type = PERF_TYPE_SOFTWARE,
		.config = PERF_COUNT_SW_DUMMY,
		.mmap = 1,
		.mmap2 = 1,
		.build_id = 1,
	};
	int event = TRY(perf_open(&attr, 0, -1));
	char *ring = mmap(NULL, 2 * PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, event, 0);
	const struct mmap2_record *record = (void *)(ring + PAGE);
	struct id id = {};
	char *map;

	CHECK(ring != MAP_FAILED);
	map = map_file(path, PAGE, PAGE);
	CHECK_EQUAL(LOAD(record->header.type), PERF_RECORD_MMAP2);
	CHECK_EQUAL(record->address, (uintptr_t)map);
	if (record->header.misc & PERF_RECORD_MISC_MMAP_BUILD_ID) {
		id.size = record->id_size;
		memcpy(id.bytes, record->id, ID_MAX);
	}
	munmap(ring, 2 * PAGE);
	close(event);
	return id;
}

static struct id ask_procmap(const char *path)
{
	return procmap_id(map_file(path, PAGE, PAGE));
}

struct query {
	struct id (*ask)(const char *path);
	const char *fixture;
};

static void expect_answer(const struct query *query, struct id want)
{
	struct id got = query->ask("file");

	if (memcmp(&got, &want, sizeof(got)))
		fail("the ID is '%s', not '%s'", hex(got.bytes, got.size),
		     hex(want.bytes, want.size));
}

static struct id place(const char *name)
{
	const struct fixture *fixture = fixture_load(name);

	copy_file(fixture->path, "file");
	return fixture->id;
}

static void gives_id(const void *argument)
{
	const struct query *query = argument;
	struct id id = place(query->fixture);

	CHECK(id.size);
	expect_answer(query, id);
}

static void gives_none(const void *argument)
{
	const struct query *query = argument;

	copy_file(fixture_path(query->fixture), "file");
	expect_answer(query, (struct id){});
}

static void follows_rewrite(const void *query)
{
	expect_answer(query, place("ld-bfd"));
	expect_answer(query, place("ld-lld"));
}

static void uses_cache(const void *query)
{
	struct id id;

	fs_enter("ext4");
	id = place("ld-bfd");
	map_file("file", PAGE, PAGE);
	evict("file");
	expect_answer(query, id);
	CHECK(!is_resident("file", 0));
}

static void reads_disk(const void *query)
{
	struct id id;

	fs_enter("ext4");
	id = place("ld-bfd");
	evict("file");
	expect_answer(query, id);
}

static void add(const char *user, struct id (*ask)(const char *path))
{
	static const char *const with_id[] = { "ld-bfd", "id-8", "elf32", "odd-align-8" };
	static const char *const without[] = { "no-id", "id-32", "bad-cut-id" };
	struct query query = { ask };

	for (size_t i = 0; i < ARRAY_SIZE(with_id); i++) {
		query.fixture = with_id[i];
		test_add(gives_id, KEEP(query), BOTH_WAYS, "%s gives the ID of %s", user,
			 with_id[i]);
	}
	for (size_t i = 0; i < ARRAY_SIZE(without); i++) {
		query.fixture = without[i];
		test_add(gives_none, KEEP(query), BOTH_WAYS, "%s gives no ID for %s", user,
			 without[i]);
	}
	test_add(follows_rewrite, KEEP(query), BOTH_WAYS, "%s follows a rewritten file", user);
	test_add(uses_cache, KEEP(query), WITH_CACHE, "%s needs no header in memory", user);
}

int main(int argc, char **argv)
{
	static const struct query procmap = { ask_procmap };

	scratch_init();
	add("PERF_RECORD_MMAP2", ask_perf);
	add("PROCMAP_QUERY", ask_procmap);
	test_add(reads_disk, &procmap, BOTH_WAYS, "PROCMAP_QUERY reads an absent header");
	test_run_all(argc, argv);
}
