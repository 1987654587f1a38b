// SPDX-License-Identifier: GPL-2.0
/*
 * C helpers for finding the vDSO, and for telling that a task is in execve().
 */
#include <linux/build_id_rust.h>
#include <linux/sched.h>

const void * __weak arch_vma_vdso_image(const struct vm_area_struct *vma)
{
	return NULL;
}

/* A waker may write another bit of the same word, which Rust would count as a data race. */
bool notrace user_stack_regs_are_stale(void)
{
	return current->stale_user_regs;
}
