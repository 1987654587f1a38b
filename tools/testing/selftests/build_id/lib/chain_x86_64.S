/* SPDX-License-Identifier: GPL-2.0 */
/* See chain.h. */

.macro forged name
	.globl \name
	.type \name, @function
\name:
	push %rbp
	mov %rdi, %rbp
.endm

.macro restore name
	pop %rbp
	ret
	.size \name, . - \name
.endm

	.text
forged chain_call
	mov (%rsi), %rax
	mov 8(%rsi), %rdi
	mov 24(%rsi), %rdx
	mov 32(%rsi), %r10
	mov 40(%rsi), %r8
	mov 48(%rsi), %r9
	mov 16(%rsi), %rsi
	syscall
restore chain_call

forged chain_spin
1:	cmpl $0, (%rsi)
	je 1b
restore chain_spin

forged chain_probe
	.globl chain_probe_point
chain_probe_point:
	nop
restore chain_probe

	.section .note.GNU-stack, "", @progbits
