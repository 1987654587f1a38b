// SPDX-License-Identifier: GPL-2.0
#include <math.h>
#include <regex.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LINES 100

static int compare(const void *a, const void *b)
{
	return strcmp(*(char **)a, *(char **)b);
}

int main(void)
{
	char text[200], *lines[LINES];
	double number = 2;
	regex_t pattern;

	regcomp(&pattern, "r(o|a)+w [0-9]*", REG_EXTENDED);
	for (;;) {
		for (int i = 0; i < LINES; i++) {
			snprintf(text, sizeof(text), "%d %s %f", rand(), "row", pow(2, sin(number)));
			sscanf(text, "%*d row %lf", &number);
			regexec(&pattern, text, 0, NULL, 0);
			lines[i] = strdup(text);
		}
		qsort(lines, LINES, sizeof(*lines), compare);
		for (int i = 0; i < LINES; i++)
			free(lines[i]);
	}
}
