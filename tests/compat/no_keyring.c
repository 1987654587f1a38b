// SPDX-License-Identifier: GPL-2.0
/*
 * Preloaded into test_progs, which exits unless it can add a key for signed
 * programs. The test kernels have no keyrings, and the chosen tests sign nothing.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <sys/syscall.h>

long syscall(long number, long a, long b, long c, long d, long e, long f)
{
	typeof(syscall) *real = dlsym(RTLD_NEXT, "syscall");

	return number == SYS_add_key ? 0 : real(number, a, b, c, d, e, f);
}
