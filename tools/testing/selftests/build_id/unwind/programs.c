// SPDX-License-Identifier: GPL-2.0
#include <fcntl.h>

#include "lib/util.h"
#include "programs.h"

#define PYTHON								\
	"import ast, json, re\n"					\
	"text = open(ast.__file__).read()[:9000].rpartition('\\ndef ')[0]\n" \
	"while True:\n"							\
	"    dump = ast.dump(ast.parse(text))\n"			\
	"    json.loads(json.dumps(sorted(re.findall(r'\\w+', dump))))\n"
#define PERL								\
	"for (;;) { my %h; $h{sprintf '%x', $_ * 7919} = [split //, $_] for 1 .. 500;" \
	"s/(\\d+)/$1 + 1/ge for sort { $a cmp $b } keys %h }"
#define BASH								\
	"f() { (($1 < 2)) || { f $(($1 - 1)); x=${1//1/a}; f $(($1 - 2)); }; };" \
	"while :; do f 6; done"
#define AWK "BEGIN { for (;;) { s = sprintf(\"%f\", sin(n++)); gsub(/[0-4]/, \"x\", s); a[s]++ } }"
#define PLAIN_AWK "BEGIN { for (;;) { s = sprintf(\"%f\", n++ / 7); gsub(/[0-4]/, \"x\", s) } }"
#define CC1 "$(gcc -print-prog-name=cc1) -quiet -imultiarch $(gcc -print-multiarch)"
#define COMPILE "-O2 -g -o /dev/null /usr/share/doc/zlib1g-dev/examples/gun.c"

const struct real_program real_programs[] = {
	{ "python3", { "/usr/bin/python3", "-c", PYTHON } },
	{ "perl", { "/usr/bin/perl", "-e", PERL } },
	{ "bash", { "/usr/bin/bash", "-c", BASH } },
	{ "mawk", { "/usr/bin/mawk", AWK } },
	{ "xz", { "/usr/bin/xz", "-T1", "-c", "/usr/bin/perl", "/dev/urandom" } },
	{ "zstd", { "/usr/bin/zstd", "--single-thread", "--no-asyncio", "-19", "-cf",
		    "/usr/bin/perl", "/dev/urandom" } },
	{ "openssl-rsa", { "/usr/bin/openssl", "speed", "-seconds", "1000", "rsa2048" } },
	{ "openssl-ecdsa", { "/usr/bin/openssl", "speed", "-seconds", "1000", "ecdsap256" } },
	{ "openssl-sha", { "/usr/bin/openssl", "speed", "-seconds", "1000", "-hmac", "sha512" } },
	{ "openssl-aes", { "/usr/bin/openssl", "speed", "-seconds", "1000", "-bytes", "1024",
			   "-evp", "aes-128-gcm" } },
	{}
};

/* Debian's busybox-static has no .eh_frame_hdr, and only its libc has FDEs. */
const struct real_program static_programs[] = {
	{ "busybox-awk", { "/usr/bin/busybox", "awk", PLAIN_AWK } },
	{ "busybox-gzip", { "/usr/bin/busybox", "gzip", "-c", "/usr/bin/perl", "/dev/urandom" } },
	{}
};

const struct real_program compilers[] = {
	{ "cc1", { "/bin/sh", "-c", "exec " CC1 " " COMPILE } },
	{ "clang", { "/bin/sh", "-c", "exec clang -S " COMPILE } },
	{}
};

pid_t start_real_program(const struct real_program *program)
{
	int ends[2];
	pid_t child;
	char byte;

	if (access(program->arguments[0], X_OK))
		return -1;
	TRY(pipe2(ends, O_CLOEXEC));
	child = spawn();
	if (!child) {
		int null = TRY(open("/dev/null", O_RDWR));

		for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
			TRY(dup2(null, fd));
		TRY(execv(program->arguments[0], (char **)program->arguments));
	}
	close(ends[1]);
	TRY(read(ends[0], &byte, 1));
	close(ends[0]);
	return child;
}
