// SPDX-License-Identifier: GPL-2.0
/*
 * Process 1 of `make bench-parts`. It times the system calls that the series has a hook in, on a
 * kernel where nothing profiles. The clock counts instructions.
 */
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/reboot.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define REPEATS 101
#define PAGE 4096
#define PROGRAM "/tmp/program"

static long check(long result, const char *call)
{
	if (result < 0)
		err(1, "%s", call);
	return result;
}

#define TRY(call) check((long)(call), #call)

static long now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1000000000 + time.tv_nsec;
}

#define TIMED(code) ({ long start = now(); code; now() - start; })

static long nothing(void)
{
	return TIMED();
}

static long open_to_write(void)
{
	return TIMED(close(TRY(open("/tmp/data", O_WRONLY | O_CREAT, 0644))));
}

static long map_with(int protection)
{
	int fd = TRY(open(PROGRAM, O_RDONLY));
	long mapping, cost = TIMED(mapping = TRY(mmap(NULL, PAGE, protection, MAP_PRIVATE, fd, 0)));

	TRY(munmap((void *)mapping, PAGE));
	close(fd);
	return cost;
}

static long map_plain(void)
{
	return map_with(PROT_READ);
}

static long map_executable(void)
{
	return map_with(PROT_READ | PROT_EXEC);
}

static long map_executable_first(void)
{
	close(TRY(open(PROGRAM, O_WRONLY)));
	return map_executable();
}

static void run_program(void)
{
	int status;

	if (!TRY(vfork())) {
		execl(PROGRAM, PROGRAM, NULL);
		_exit(1);
	}
	TRY(wait(&status));
	if (status)
		errx(1, "cannot run " PROGRAM);
}

static long execute(void)
{
	return TIMED(run_program());
}

static void handler(int signal)
{
}

static long take_signal(void)
{
	signal(SIGUSR1, handler);
	return TIMED(raise(SIGUSR1));
}

static long remove_page(void)
{
	int fd = TRY(open("/tmp/data", O_WRONLY));
	long cost;

	TRY(write(fd, "", 1));
	cost = TIMED(TRY(ftruncate(fd, 0)));
	close(fd);
	return cost;
}

/* Interrupts and allocator refills only ever add. */
static long least(long (*once)(void))
{
	long best = once();

	for (int i = 1; i < REPEATS; i++) {
		long cost = once();

		best = cost < best ? cost : best;
	}
	return best;
}

static void copy_self(void)
{
	int from = TRY(open("/init", O_RDONLY));
	int to = TRY(open(PROGRAM, O_WRONLY | O_CREAT, 0755));
	char block[PAGE];

	for (long size; (size = TRY(read(from, block, sizeof(block))));)
		TRY(write(to, block, size));
	close(to);
}

int main(void)
{
	static const struct {
		const char *name;
		long (*once)(void);
	} operations[] = {
		{ "open for writing, and close", open_to_write },
		{ "mmap, not executable", map_plain },
		{ "mmap, executable", map_executable },
		{ "the same, first since a write", map_executable_first },
		{ "vfork, exec, exit and wait", execute },
		{ "a signal and its return", take_signal },
		{ "truncating one page", remove_page },
	};

	if (getpid() != 1)
		return 0;
	/* A kernel without printk() has no console. */
	TRY(mknod("/serial", S_IFCHR | 0600, makedev(4, 64)));
	TRY(dup2(TRY(open("/serial", O_WRONLY)), STDERR_FILENO));
	TRY(dup2(STDERR_FILENO, STDOUT_FILENO));
	TRY(mkdir("/tmp", 0755));
	TRY(mount("none", "/tmp", "tmpfs", 0, NULL));
	copy_self();
	for (size_t i = 0; i < sizeof(operations) / sizeof(*operations); i++)
		printf("cost\t%s\t%ld\n", operations[i].name,
		       least(operations[i].once) - least(nothing));
	fflush(stdout);
	/* Gives the serial port time. */
	sleep(1);
	reboot(RB_AUTOBOOT);
}
