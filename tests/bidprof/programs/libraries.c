// SPDX-License-Identifier: GPL-2.0
/*
 * Usage: libraries WORK
 *
 * Spends its time in code without unwinding tables: in musl, or with -DASSEMBLY in
 * libzstd and GMP.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "measured.h"

#define MILLISECONDS 600
#define REPEAT(times, statement) for (int i = 0; i < (times); i++) statement

static char text[1 << 17], result[1 << 18];
static volatile size_t sink;

#ifdef ASSEMBLY
#include <gmp.h>
#include <zstd.h>

NOINLINE void work(const char *what)
{
	size_t size = ZSTD_compress(result, sizeof(result), text, sizeof(text), 1);
	mpz_t a, b;

	mpz_inits(a, b, NULL);
	mpz_ui_pow_ui(a, 3, 20000);
	if (!strcmp(what, "zstd"))
		MEASURE(MILLISECONDS, sink = ZSTD_decompress(text, sizeof(text), result, size));
	else
		MEASURE(MILLISECONDS, (mpz_mul(b, a, a), mpz_sqrt(b, b)));
}
#else
NOINLINE void work(const char *what)
{
	char *volatile string = text;

	if (!strcmp(what, "strlen"))
		MEASURE(MILLISECONDS, REPEAT(10, sink = strlen(string)));
	else if (!strcmp(what, "malloc"))
		MEASURE(MILLISECONDS, REPEAT(1000, free(string = malloc(i))));
	else
		MEASURE(MILLISECONDS, REPEAT(100, sprintf(result, "%d %g %.9s", i, i / 7., string)));
}
#endif

NOINLINE void middle(const char *what)
{
	work(what);
}

int main(int argc, char **argv)
{
	REPEAT(sizeof(text) - 1, text[i] = 'a' + rand() % 26 * (rand() % 26) / 26);
	middle(argv[1]);
	return 0;
}
