// SPDX-License-Identifier: GPL-2.0
/*
 * Usage: filters NAME...
 *
 * Loads, runs and unloads a BPF program of each name. After the first has been
 * loaded, it prints a line and waits for the end of its input.
 */
#include <linux/bpf.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "measured.h"

static int load(const char *name)
{
	const struct bpf_insn count_down[] = {
		{ .code = BPF_ALU64 | BPF_MOV | BPF_K, .imm = 300 },
		{ .code = BPF_ALU64 | BPF_SUB | BPF_K, .imm = 1 },
		{ .code = BPF_JMP | BPF_JNE | BPF_K, .off = -2 },
		{ .code = BPF_JMP | BPF_EXIT },
	};
	static union bpf_attr program = { .prog_type = BPF_PROG_TYPE_SOCKET_FILTER, .insn_cnt = 4 };

	program.insns = (long)count_down;
	program.license = (long)"GPL";
	snprintf(program.prog_name, sizeof(program.prog_name), "%s", name);
	return syscall(SYS_bpf, BPF_PROG_LOAD, &program, sizeof(program));
}

int main(int argc, char **argv)
{
	static union bpf_attr run;
	static char packet[64];

	run.test.data_in = (long)packet;
	run.test.data_size_in = sizeof(packet);
	run.test.repeat = 5000;
	for (int i = 1; i < argc; i++) {
		run.test.prog_fd = load(argv[i]);
		if (i == 1) {
			puts("loaded");
			fflush(stdout);
			getchar();
		}
		MEASURE(20, if (syscall(SYS_bpf, BPF_PROG_TEST_RUN, &run, sizeof(run))) return 1);
		close(run.test.prog_fd);
		/* Lets the kernel free it, so that the next one gets its address. */
		usleep(60000);
	}
	return 0;
}
