// SPDX-License-Identifier: GPL-2.0
/* The cheapest program to execute, so that any overhead is at its largest share. */

int main(void)
{
	return 0;
}
