// SPDX-License-Identifier: GPL-2.0
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "files.h"
#include "util.h"

char *installed(const char *name)
{
	static char *directory;

	if (!directory) {
		char *program = realpath("/proc/self/exe", NULL);

		CHECK(program);
		directory = dirname(program);
	}
	return text("%s/%s", directory, name);
}

static int open_or_fail(const char *path, int flags)
{
	int fd = open(path, flags | O_CLOEXEC, 0755);

	if (fd < 0)
		fail("cannot open %s: %m", path);
	return fd;
}

int try_write_text(const char *path, const char *value)
{
	int fd = open(path, O_WRONLY | O_CLOEXEC), error;

	if (fd < 0)
		return -errno;
	error = write(fd, value, strlen(value)) < 0 ? -errno : 0;
	close(fd);
	return error;
}

void write_text(const char *path, const char *value)
{
	int error = try_write_text(path, value);

	if (error)
		fail("cannot write '%s' to %s: %s", value, path, strerror(-error));
}

long read_number(const char *path)
{
	int fd = open_or_fail(path, O_RDONLY);
	char digits[32] = {}, *end;
	long number;

	TRY(read(fd, digits, sizeof(digits) - 1));
	close(fd);
	number = strtol(digits, &end, 10);
	if (end == digits)
		fail("%s holds '%s', not a number", path, digits);
	return number;
}

bool file_has_text(const char *path, const char *needle)
{
	FILE *file = fopen(path, "re");
	bool found = false;
	char line[1024];

	if (!file)
		return false;
	while (!found && fgets(line, sizeof(line), file))
		found = strstr(line, needle);
	fclose(file);
	return found;
}

void write_at(int fd, const void *data, size_t size, off_t offset)
{
	CHECK_EQUAL(TRY(pwrite(fd, data, size, offset)), size);
}

void copy_to_fd(const char *from, int to)
{
	int source = open_or_fail(from, O_RDONLY);
	const size_t chunk = 256 * 1024;
	char *buffer = malloc(chunk);
	ssize_t size;

	CHECK(buffer);
	for (off_t offset = 0; (size = TRY(read(source, buffer, chunk))); offset += size)
		write_at(to, buffer, size, offset);
	free(buffer);
	close(source);
}

void copy_file(const char *from, const char *to)
{
	int fd = open_or_fail(to, O_WRONLY | O_CREAT | O_TRUNC);

	copy_to_fd(from, fd);
	close(fd);
}

char *map_fd(int fd, off_t offset, size_t size)
{
	char *mapping = mmap(NULL, size, PROT_READ | PROT_EXEC, MAP_PRIVATE, fd, offset);

	if (mapping == MAP_FAILED)
		fail("cannot map a file: %m");
	return mapping;
}

char *map_file(const char *path, off_t offset, size_t size)
{
	int fd = open_or_fail(path, O_RDONLY);
	char *mapping = map_fd(fd, offset, size);

	close(fd);
	return mapping;
}

int memfd_copy(const char *path)
{
	int fd = TRY(memfd_create("copy", MFD_CLOEXEC));

	copy_to_fd(path, fd);
	return fd;
}

bool is_resident(const char *path, off_t offset)
{
	int fd = open_or_fail(path, O_RDONLY);
	/* Not executable, so that asking does not fill the build ID cache. */
	void *page = mmap(NULL, PAGE, PROT_READ, MAP_SHARED, fd, offset & -PAGE);
	unsigned char state;

	CHECK(page != MAP_FAILED);
	TRY(mincore(page, PAGE, &state));
	munmap(page, PAGE);
	close(fd);
	return state & 1;
}

void evict(const char *path)
{
	int fd = open_or_fail(path, O_RDONLY);

	/* Read-only file systems refuse, and have nothing to write. */
	fdatasync(fd);
	CHECK_EQUAL(posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED), 0);
	UNTIL(!is_resident(path, 0))
		posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
	close(fd);
}

void drop_all_caches(void)
{
	write_text("/proc/sys/vm/drop_caches", "3");
}
