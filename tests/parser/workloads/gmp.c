// SPDX-License-Identifier: GPL-2.0
#include <gmp.h>
#include <stdlib.h>

int main(void)
{
	mpz_t a, b, c;

	mpz_inits(a, b, c, NULL);
	for (;;) {
		mpz_fac_ui(a, 3000 + rand() % 20000);
		mpz_ui_pow_ui(b, 7, 400);
		mpz_tdiv_q(c, a, b);
		mpz_sqrt(c, c);
		mpz_gcd(c, c, a);
		mpz_powm(c, a, b, b);
		free(mpz_get_str(NULL, 10, a));
	}
}
