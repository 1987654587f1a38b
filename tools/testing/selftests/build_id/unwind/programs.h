/* SPDX-License-Identifier: GPL-2.0 */
/* A distribution's own programs. All but the compilers work until they are killed. */
#ifndef BUILD_ID_UNWIND_PROGRAMS_H
#define BUILD_ID_UNWIND_PROGRAMS_H

#include <sys/types.h>

/* Each list ends with a NULL name. */
extern const struct real_program {
	const char *name;
	const char *arguments[12];
} real_programs[], static_programs[], compilers[];

/* Returns once the program has replaced the child, or -1 if it is not installed. */
pid_t start_real_program(const struct real_program *program);

#endif
