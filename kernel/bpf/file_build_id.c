// SPDX-License-Identifier: GPL-2.0
/*
 * A kfunc for the build ID lookup in kernel/user_stack/build_id/.
 */
#include <linux/bpf.h>
#include <linux/btf.h>
#include <linux/btf_ids.h>
#include <linux/build_id_rust.h>
#include <linux/buildid.h>
#include <linux/fs.h>

__bpf_kfunc_start_defs();

/**
 * bpf_file_build_id - get the ELF build ID of a file
 * @file: the file
 * @buf: receives the ID, followed by zeros; all zeros on failure
 * @buf__sz: the size of @buf; 20 bytes fit any ID that can be returned
 *
 * Never sleeps. If the ID is neither cached nor in the page cache, this fails
 * with -EAGAIN, and the ID is read in the background where the file can be cached.
 *
 * Return: the length of the ID, or -EAGAIN, -ENOENT (no ID), -ENOEXEC (not a sound
 * ELF file), -EOVERFLOW (the ID is too long), -E2BIG (too many headers or notes),
 * -EINVAL (not a regular file), -EBADF (O_PATH, or not open, as in the file_open hook),
 * -EOPNOTSUPP (an overlayfs file; the file of a VMA that maps it works) or -ENOSPC
 * (@buf is too small).
 */
__bpf_kfunc int bpf_file_build_id(struct file *file, void *buf, u32 buf__sz)
{
	u8 id[BUILD_ID_SIZE_MAX];
	int len;

	memset(buf, 0, buf__sz);

	/*
	 * Hooks also see files that are not open yet or no longer, and O_PATH files.
	 * Only ->open() sets up the keys and hashes that reading the inode needs.
	 */
	if (!(file->f_mode & FMODE_OPENED) || file->f_mode & FMODE_PATH || !file_count(file))
		return -EBADF;

	/* Finding the layer that has the data may sleep. */
	if (file->f_path.dentry->d_flags & DCACHE_OP_REAL)
		return -EOPNOTSUPP;

	len = build_id_of_file_nofault(file, id, true);
	if (len < 0)
		return len;
	if (len > buf__sz)
		return -ENOSPC;

	memcpy(buf, id, len);
	return len;
}

__bpf_kfunc_end_defs();

BTF_KFUNCS_START(file_build_id_kfunc_ids)
BTF_ID_FLAGS(func, bpf_file_build_id)
BTF_KFUNCS_END(file_build_id_kfunc_ids)

static const struct btf_kfunc_id_set file_build_id_kfunc_set = {
	.owner = THIS_MODULE,
	.set = &file_build_id_kfunc_ids,
};

static int __init file_build_id_kfunc_init(void)
{
	/* LSM programs share this hook. */
	return register_btf_kfunc_id_set(BPF_PROG_TYPE_TRACING, &file_build_id_kfunc_set);
}
late_initcall(file_build_id_kfunc_init);
