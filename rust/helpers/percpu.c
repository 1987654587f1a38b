// SPDX-License-Identifier: GPL-2.0

#include <linux/cpumask.h>
#include <linux/percpu.h>

__rust_helper void __percpu *rust_helper___alloc_percpu(size_t size, size_t align)
{
	return __alloc_percpu(size, align);
}

/* Returns NULL if @cpu, which is below nr_cpu_ids, is not a possible CPU. */
__rust_helper void *rust_helper_possible_cpu_ptr(void __percpu *ptr, unsigned int cpu)
{
	return cpu_possible(cpu) ? per_cpu_ptr(ptr, cpu) : NULL;
}

__rust_helper void *rust_helper_this_cpu_ptr(void __percpu *ptr)
{
	return this_cpu_ptr(ptr);
}

__rust_helper void rust_helper_this_cpu_add_ulong(unsigned long __percpu *ptr, unsigned long n)
{
	this_cpu_add(*ptr, n);
}
