// SPDX-License-Identifier: GPL-2.0
#include <sys/mman.h>

#include "jit.h"

extern const char jit_framed[], jit_stub[], jit_larger_stub[], jit_obscure[], jit_end[];

asm("	.pushsection .rodata\n"
	"	.balign 4\n"
	"jit_framed:\n"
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
	"jit_stub:\n"
	"	str x30, [sp, #-16]!\n"
	"	blr x0\n"
	"	ldr x30, [sp], #16\n"
	"	ret\n"
	"jit_larger_stub:\n"
	"	str x30, [sp, #-48]!\n"
	"	blr x0\n"
	"	ldr x30, [sp], #48\n"
	"	ret\n"
	"jit_obscure:\n"
	"	stp x29, x30, [sp, #-16]!\n"
	"	mov x29, sp\n"
	"	bl 1f\n"
	"	ldp x29, x30, [sp], #16\n"
	"	ret\n"
	"1:	mov x9, #32\n"
	"	sub sp, sp, x9\n"
	"	stp x19, x30, [sp]\n"
	"	adr x19, 2f\n"
	"	blr x0\n"
	"	br x19\n"
	"	brk #0\n"
	"2:	ldp x19, x30, [sp], #32\n"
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
	"jit_stub:\n"
	"	sub $8, %rsp\n"
	"	call *%rdi\n"
	"	add $8, %rsp\n"
	"	ret\n"
	"jit_larger_stub:\n"
	"	sub $40, %rsp\n"
	"	call *%rdi\n"
	"	add $40, %rsp\n"
	"	ret\n"
	"jit_obscure:\n"
	"	push %rbp\n"
	"	mov %rsp, %rbp\n"
	"	call 1f\n"
	"	pop %rbp\n"
	"	ret\n"
	"1:	mov $32, %eax\n"
	"	sub %rax, %rsp\n"
	"	push %rbx\n"
	"	lea 2f(%rip), %rbx\n"
	"	call *%rdi\n"
	"	jmp *%rbx\n"
	"	ud2\n"
	"2:	pop %rbx\n"
	"	add $32, %rsp\n"
	"	ret\n"
#endif
	"jit_end:\n"
	"	.popsection\n");

hop_t *jit_write(char *at, enum jit_code code)
{
	const char *const starts[] = {
		jit_framed, jit_stub, jit_larger_stub, jit_obscure, jit_end,
	};
	const size_t size = starts[code + 1] - starts[code];

	memcpy(at, starts[code], size);
	__builtin___clear_cache(at, at + size);
	return (hop_t *)at;
}

hop_t *jit_hop(void)
{
	char *code = mmap(NULL, PAGE, PROT_READ | PROT_WRITE | PROT_EXEC,
			  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	CHECK(code != MAP_FAILED);
	return jit_write(code, JIT_FRAMED);
}
