/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The build ID lookup in Rust. The functions are documented in
 * kernel/user_stack/build_id/ffi.rs, which defines them.
 */
#ifndef _LINUX_BUILD_ID_RUST_H
#define _LINUX_BUILD_ID_RUST_H

#include <linux/types.h>

struct bpf_stack_build_id;
struct file;
struct vm_area_struct;

void build_id_resolve_stack(struct bpf_stack_build_id *frames, u32 nr, bool user, bool may_fault);

/* These fill BUILD_ID_SIZE_MAX bytes, and return the ID's length or -errno. */
int build_id_of_file(struct file *file, u8 *id);
int build_id_of_file_nofault(struct file *file, u8 *id, bool read_later);

#ifdef CONFIG_BUILD_ID_RUST
void build_id_add_vdso(const void *image, size_t size);
#else
static inline void build_id_add_vdso(const void *image, size_t size) { }
#endif

/*
 * Returns the image given to build_id_add_vdso() that the read-locked @vma
 * maps, or NULL. Called from any context, NMI included.
 */
const void *arch_vma_vdso_image(const struct vm_area_struct *vma);

/* Defined in kernel/user_stack/hooks.rs */
int user_stack_init(unsigned long memory_pages);

/* Defined in kernel/user_stack/vma/glue.c */
bool user_stack_regs_are_stale(void);

#endif /* _LINUX_BUILD_ID_RUST_H */
