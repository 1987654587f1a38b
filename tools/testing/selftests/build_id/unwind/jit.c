// SPDX-License-Identifier: GPL-2.0
#include <sys/mman.h>

#include "jit.h"

extern const char jit_start[], jit_end[];

asm("	.pushsection .rodata\n"
	"	.balign 4\n"
	"jit_start:\n"
#ifdef __aarch64__
	"	stp x29, x30, [sp, #-32]!\n"
	"	mov x29, sp\n"
	"	bl 2f\n"
	"	bl 1f\n"
	"	ldp x29, x30, [sp], #32\n"
	"	ret\n"
	"1:	sub sp, sp, #64\n"
	"	stp x29, x30, [sp, #16]\n"
	"	add x29, sp, #16\n"
	"	blr x0\n"
	"	ldp x29, x30, [sp, #16]\n"
	"	add sp, sp, #64\n"
	"	ret\n"
	"2:	mov x1, #2\n"
	"3:	subs x1, x1, #1\n"
	"	b.ne 3b\n"
	"	ret\n"
#else
	"	push %rbp\n"
	"	mov %rsp, %rbp\n"
	"	sub $32, %rsp\n"
	"	call 2f\n"
	"	call 1f\n"
	"	leave\n"
	"	ret\n"
	"1:	push %rbp\n"
	"	mov %rsp, %rbp\n"
	"	push %rbx\n"
	"	push %rbx\n"
	"	call *%rdi\n"
	"	add $8, %rsp\n"
	"	pop %rbx\n"
	"	pop %rbp\n"
	"	ret\n"
	"2:	mov $2, %eax\n"
	"3:	dec %eax\n"
	"	jnz 3b\n"
	"	ret\n"
#endif
	"jit_end:\n"
	"	.popsection\n");

hop_t *jit_hop(void)
{
	char *code = mmap(NULL, PAGE, PROT_READ | PROT_WRITE | PROT_EXEC,
			  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	CHECK(code != MAP_FAILED);
	memcpy(code, jit_start, jit_end - jit_start);
	__builtin___clear_cache(code, code + PAGE);
	return (hop_t *)code;
}
