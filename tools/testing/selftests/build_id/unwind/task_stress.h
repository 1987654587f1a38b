/* SPDX-License-Identifier: GPL-2.0 */
#ifndef BUILD_ID_UNWIND_TASK_STRESS_H
#define BUILD_ID_UNWIND_TASK_STRESS_H

/* The section of the functions whose callers are known, and the linker's bounds for it. */
#define PATH_SECTION "path_code"
extern const char __start_path_code[], __stop_path_code[];

#endif
