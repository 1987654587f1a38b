/* SPDX-License-Identifier: GPL-2.0 */
/* See chain.h. */

.macro forged name
	.globl \name
	.type \name, %function
\name:
	stp x29, x30, [sp, #-16]!
	mov x29, x0
.endm

.macro restore name
	ldp x29, x30, [sp], #16
	ret
	.size \name, . - \name
.endm

	.text
	.balign 4
forged chain_call
	/* fork() marks pages as old, and on some CPUs the kernel's walk faults on those. */
1:	ldr x0, [x0]
	cmp x0, #0
	b.gt 1b
	ldp x8, x0, [x1]
	ldp x2, x3, [x1, #24]
	ldp x4, x5, [x1, #40]
	ldr x1, [x1, #16]
	svc #0
restore chain_call

forged chain_spin
1:	ldar w2, [x1]
	cbz w2, 1b
restore chain_spin

forged chain_probe
	.globl chain_probe_point
chain_probe_point:
	nop
restore chain_probe

	.section .note.GNU-stack, "", %progbits
