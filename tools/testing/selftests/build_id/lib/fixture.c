// SPDX-License-Identifier: GPL-2.0
#include <fcntl.h>
#include <linux/fs.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>

#include "files.h"
#include "fixture.h"
#include "mounts.h"
#include "util.h"

char *fixture_path(const char *name)
{
	char *copy = text(SCRATCH "/%s", name);

	if (access(copy, F_OK))
		copy_file(installed(text("data/%s", name)), copy);
	/* It looks for its library in its own directory. */
	if (!strcmp(name, "workload-shared"))
		fixture_path("libworkload.so");
	return copy;
}

const struct fixture *fixture_load(const char *name)
{
	struct fixture *fixture = calloc(1, sizeof(*fixture));
	char line[256], digits[129];
	struct function function;
	FILE *truth;

	CHECK(fixture);
	fixture->path = fixture_path(name);
	truth = fopen(fixture_path(text("%s.truth", name)), "re");
	if (!truth)
		fail("cannot open %s.truth: %m", fixture->path);
	while (fgets(line, sizeof(line), truth)) {
		if (sscanf(line, "id %128s", digits) == 1) {
			fixture->id = id_from_hex(digits);
			continue;
		}
		CHECK_EQUAL(sscanf(line, "function %llu %llu %63s",
				   &function.start, &function.end, function.name), 3);
		CHECK(fixture->function_count < ARRAY_SIZE(fixture->functions));
		fixture->functions[fixture->function_count++] = function;
	}
	fclose(truth);
	return fixture;
}

const char *fixture_function_at(const struct fixture *fixture, uint64_t offset)
{
	for (unsigned int i = 0; i < fixture->function_count; i++)
		if (offset >= fixture->functions[i].start && offset < fixture->functions[i].end)
			return fixture->functions[i].name;
	return NULL;
}

/* Returns the read end of the program's output. */
static int start_piped(pid_t *child, int cpu, const char *const argv[])
{
	int ends[2];

	TRY(pipe2(ends, O_CLOEXEC));
	*child = spawn();
	if (!*child) {
		if (cpu >= 0)
			pin_to_cpu(cpu);
		TRY(dup2(ends[1], STDOUT_FILENO));
		/* The runner preloads stdbuf's library, which is one more slow file to load. */
		unsetenv("LD_PRELOAD");
		execvp(argv[0], (char **)argv);
		perror(argv[0]);
		_exit(KSFT_FAIL);
	}
	close(ends[1]);
	return ends[0];
}

pid_t workload_start(const char *path, long seconds)
{
	const char *const argv[] = { path, text("%ld", seconds), NULL };
	pid_t child;
	int output = start_piped(&child, 1, argv);
	char ready;

	if (TRY(read(output, &ready, 1)) != 1)
		fail("%s did not start", path);
	close(output);
	return child;
}

struct id readelf_id(const char *path)
{
	const char *const argv[] = { "readelf", "-n", path, NULL };
	static const char label[] = "Build ID: ";
	struct id id = {};
	char line[512];
	pid_t child;
	FILE *output = fdopen(start_piped(&child, -1, argv), "r");

	CHECK(output);
	while (fgets(line, sizeof(line), output))
		if (!id.size && strstr(line, label))
			id = id_from_hex(strstr(line, label) + strlen(label));
	fclose(output);
	wait_for_success(child);
	return id;
}

struct id procmap_id(const void *address)
{
	int maps = TRY(open("/proc/self/maps", O_RDONLY));
	struct id id = {};
	struct procmap_query query = {
		.size = sizeof(query),
		.query_addr = (uintptr_t)address,
		.build_id_addr = (uintptr_t)id.bytes,
		.build_id_size = sizeof(id.bytes),
	};

	TRY(ioctl(maps, PROCMAP_QUERY, &query));
	close(maps);
	id.size = query.build_id_size;
	return id;
}

uintptr_t dump_vdso(pid_t pid, const char *path)
{
	FILE *maps = fopen(text("/proc/%d/maps", pid), "re");
	int memory = TRY(open(text("/proc/%d/mem", pid), O_RDONLY | O_CLOEXEC));
	int copy = TRY(open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644));
	unsigned long start, end;
	char line[512], *image;

	CHECK(maps);
	do {
		CHECK(fgets(line, sizeof(line), maps));
	} while (!strstr(line, "[vdso]"));
	CHECK(sscanf(line, "%lx-%lx", &start, &end) == 2);
	image = malloc(end - start);
	CHECK(image);
	CHECK_EQUAL(pread(memory, image, end - start, start), end - start);
	write_at(copy, image, end - start, 0);
	free(image);
	close(copy);
	close(memory);
	fclose(maps);
	return start;
}
