/* SPDX-License-Identifier: GPL-2.0 */
/* The files in data/, and what binutils said about them when they were built. */
#ifndef BUILD_ID_FIXTURE_H
#define BUILD_ID_FIXTURE_H

#include <sys/types.h>

#include "image.h"

struct fixture {
	char *path;
	struct id id;
	/* Only main and workload_*, as offsets in the file. */
	struct function {
		unsigned long long start, end;
		char name[64];
	} functions[16];
	unsigned int function_count;
};

/* A copy in the scratch directory: the original may be on a slow network file system. */
char *fixture_path(const char *name);
const struct fixture *fixture_load(const char *name);

/* NULL if @offset is in none of the recorded functions. */
const char *fixture_function_at(const struct fixture *fixture, uint64_t offset);

/* Runs a program on CPU 1, and returns once it has printed its first byte. */
pid_t workload_start(const char *path, long seconds);

/* Runs `readelf -n`, which is slow under emulation. The size is 0 if it shows no ID. */
struct id readelf_id(const char *path);

/* What PROCMAP_QUERY says. The size is 0 if the kernel gives no ID. */
struct id procmap_id(const void *address);

/* Copies that process's vDSO to a file. Returns its address. */
uintptr_t dump_vdso(pid_t pid, const char *path);

#endif
