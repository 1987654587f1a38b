// SPDX-License-Identifier: GPL-2.0

//! Which steps without an FDE count as proven, where no return can be reached.

use super::for_seeds;
use super::steps::{arm64_code, start, Process, CALLER, OUTER, RECORD};
use crate::unwind::promises::check_code;
use crate::unwind::world::{registers_with, SP};
use crate::unwinder::arch::arm64::Arm64;
use crate::unwinder::arch::x86_64::X86_64;
use crate::unwinder::budget::Budget;
use crate::unwinder::code::instruction::InstructionSet;
use crate::unwinder::code::{analyze, COST_MAX};
use crate::unwinder::error::StepError;
use crate::unwinder::step::Method::{Code, FramePointer, Guess};
use crate::unwinder::step::{Method, Step};
use std::num::NonZeroI16;

const TEXT: u64 = 0x4_0000;
/// Return addresses that earlier calls have left on the stack, and the true one.
const STALE: u64 = 0x3_0010;
const RETURN: u64 = 0x3_0020;

/// `add %rcx, %rax`, more often than the analysis can follow.
fn long_x86_64() -> Vec<u8> {
    b"\x48\x01\xc8".repeat(2000)
}

/// The step from the instruction between `before` and `after`, with `stack` at sp. On x86, the
/// call before `RETURN` leads 5 bytes into `before`.
fn first_step<A: InstructionSet>(
    before: &[u8],
    after: &[u8],
    stack: &[u64],
    fp: u64,
) -> Option<(u64, Method)> {
    let mut process = Process::new::<A>(&[]);
    process.put(TEXT - 64, &[0; 64]);
    process.put(TEXT, &[before, after, &[0; 8]].concat());
    for address in [STALE, RETURN] {
        process.put_call::<A>(address);
    }
    if !A::HAS_LINK_REGISTER {
        process.put(RETURN - 4, &((TEXT + 5 - RETURN) as u32).to_le_bytes());
    }
    process.words(SP, &[0; 32]);
    process.words(SP, stack);
    let registers = start::<A>(TEXT + before.len() as u64, SP, fp);
    process.steps(registers).0.first().copied()
}

#[test]
fn a_frame_pointer_above_a_return_address_is_a_guess() {
    let step = |stack| first_step::<X86_64>(b"", b"\xcc", stack, RECORD);
    assert_eq!(step(&[1, 2, 3]), Some((OUTER, FramePointer)));
    assert_eq!(step(&[1, RETURN, 3]), Some((OUTER, Guess)));
}

#[test]
fn a_frame_pointer_beside_another_link_register_is_a_guess() {
    let step = |pc| first_step::<Arm64>(b"", b"", &[RECORD, pc], SP);
    assert_eq!(step(CALLER), Some((CALLER, FramePointer)));
    assert_eq!(step(RETURN), Some((RETURN, Guess)));
}

#[test]
fn a_frame_pointer_that_the_code_uses_is_its_own() {
    let stack = [STALE, STALE, RECORD, RETURN];
    let step = |code| first_step::<X86_64>(b"", code, &stack, SP + 16);
    // mov -8(%rbp), %rax; and the same after mov %rdi, %rbp
    assert_eq!(step(b"\x48\x8b\x45\xf8\xcc"), Some((RETURN, FramePointer)));
    let overwritten = step(b"\x48\x89\xfd\x48\x8b\x45\xf8\xcc");
    assert_eq!(overwritten, Some((RETURN, Guess)));
    // A buffer, not a record.
    let buffer = [STALE, STALE, 7, RETURN];
    let step = first_step::<X86_64>(b"", b"\x48\x8b\x45\xf8\xcc", &buffer, SP + 16);
    assert_eq!(step, Some((RETURN, Guess)));

    // ldur x0, [x29, #-8]
    let step = first_step::<Arm64>(b"", &arm64_code(&[0xf85f83a0]), &stack, SP + 16);
    assert_eq!(step, Some((RETURN, FramePointer)));
}

#[test]
fn a_long_go_leaf_keeps_its_caller() {
    let before = [&[0xcc; 32][..], &long_x86_64()].concat();
    let step = first_step::<X86_64>(&before, &long_x86_64(), &[RETURN], RECORD);
    assert_eq!(step, Some((RETURN, Code)));

    // add x0, x0, x1
    let long = arm64_code(&[0x8b010000; 2000]);
    let step = first_step::<Arm64>(&long, &long, &[], RECORD);
    assert_eq!(step, Some((CALLER, Code)));
}

/// In the middle of a function that starts with push %rbp; mov %rsp, %rbp; sub $16, %rsp.
fn step_in_long_frame(stack: &[u64], fp: u64) -> Option<(u64, Method)> {
    let before = [b"\x55\x48\x89\xe5\x48\x83\xec\x10", &long_x86_64()[..]].concat();
    let after = [b"\xe8\0\0\0\0", &long_x86_64()[..]].concat();
    first_step::<X86_64>(&before, &after, stack, fp)
}

#[test]
fn a_far_prologue_proves_the_frame_pointer() {
    let step = step_in_long_frame(&[STALE, STALE, RECORD, RETURN], SP + 16);
    assert_eq!(step, Some((RETURN, FramePointer)));
    // With one more word on the stack, which may be a return address.
    let step = |word| step_in_long_frame(&[word, STALE, STALE, RECORD, RETURN], SP + 24);
    assert_eq!(step(7), Some((RETURN, FramePointer)));
    assert_eq!(step(STALE), Some((RETURN, Guess)));
}

#[test]
fn a_record_is_found_after_the_frame_pointer_is_overwritten() {
    let step = |next| step_in_long_frame(&[0, 0, next, RETURN], 42);
    assert_eq!((step(RECORD), step(7)), (Some((RETURN, Code)), None));
}

#[test]
fn hotspot_without_a_frame_pointer_keeps_its_caller() {
    // mov %eax, -0x14000(%rsp); push %rbp; sub $16, %rsp
    let prologue = b"\x89\x84\x24\0\xc0\xfe\xff\x55\x48\x83\xec\x10";
    let before = [prologue, &long_x86_64()[..]].concat();
    let stack = [STALE, STALE, RECORD, RETURN];
    let step = first_step::<X86_64>(&before, &long_x86_64(), &stack, RECORD);
    assert_eq!(step, Some((RETURN, Code)));

    // Before pop %rax; pop %rcx; call
    let after = [b"\x58\x59\xe8\0\0\0\0", &long_x86_64()[..]].concat();
    let stack = [1, 2, STALE, STALE, RECORD, RETURN];
    let step = first_step::<X86_64>(&before, &after, &stack, RECORD);
    assert_eq!(step, Some((RETURN, Code)));

    // At the start of the next method.
    let next = [prologue, &b"\xe8\0\0\0\0"[..], &long_x86_64()].concat();
    let step = first_step::<X86_64>(&before, &next, &[RETURN, 0, 0, STALE], RECORD);
    assert_eq!(step, Some((RETURN, Code)));
}

#[test]
fn an_exit_needs_a_call_before_its_return_address() {
    // CPython's trampoline: sub $8, %rsp; call *%rcx; add $8, %rsp; ret
    let (before, after) = (b"\x48\x83\xec\x08", b"\xff\xd1\x48\x83\xc4\x08\xc3");
    let step = |pc| first_step::<X86_64>(before, after, &[STALE, pc], 0);
    assert_eq!(
        (step(RETURN), step(RETURN + 1)),
        (Some((RETURN, Code)), None)
    );
}

#[test]
fn any_code_is_analyzed_within_the_bounds() {
    // Calls, branches, pushes and prologues, which random bytes would rarely hold.
    const PIECES: [&[u8]; 9] = [
        b"\xe8\0\0\0\0",
        b"\x75\x40",
        b"\x75\xc0",
        b"\x55",
        b"\x55\x48\x89\xe5",
        b"\x48\x81\xec\0\0\0\x80",
        b"\xfd\x7b\xbf\xa9",
        b"\x01\x02\0\x54",
        b"\x90\x90\x90\x90",
    ];
    for_seeds(200, |rng| {
        let (mut code, random_share) = (Vec::new(), rng.u8(..4));
        let pieces = rng.choose_multiple(PIECES, 3);
        while code.len() < 40_000 {
            if rng.u8(..16) < random_share {
                code.extend(rng.u32(..).to_le_bytes());
            } else {
                code.extend(pieces[rng.usize(..3)]);
            }
        }
        check_code(&code);
    });
}

#[test]
fn a_return_address_that_is_popped_before_a_jump_is_found() {
    // HotSpot throws: add $16, %rsp; pop %rbp; pop %rdx; jmp *%rbx
    let code = b"\x48\x83\xc4\x10\x5d\x5a\xff\xe3";
    let step = first_step::<X86_64>(b"", code, &[0, 0, 42, RETURN, STALE], 0);
    assert_eq!(step, Some((RETURN, Code)));

    // The same stub with no frame around it, after a call that never returns:
    // pop %rax; mov %rax, %rbp; call; push %rbp; pop %rbp; pop %rdx; jmp *%rbx
    let code = b"\x58\x48\x89\xc5\xe8\0\0\0\0\x55\x5d\x5a\xff\xe3";
    assert_eq!(first_step::<X86_64>(b"", code, &[0, STALE, STALE], 0), None);
}

#[test]
fn a_large_go_frame_on_arm64_is_not_the_outermost() {
    // sub x20, sp, #256; stp x29, x30, [x20, #-8]; mov sp, x20; sub x29, sp, #8; 1: bl; b 1b
    let mut process = Process::new::<Arm64>(&[]);
    let caller = [0, 0xd10403f4, 0xa93ffa9d, 0x9100029f, 0xd10023fd];
    let rest = [0x94000000, 0x17ffffff, 0xd65f03c0];
    process.put(TEXT, &arm64_code(&[&caller[..], &rest].concat()));
    process.words(SP - 8, &[RECORD, CALLER]);
    let registers = registers_with::<Arm64>(TEXT + 28, |number| match number {
        29 => SP - 8,
        30 => TEXT + 24,
        _ => SP,
    });
    let (steps, _) = process.steps(registers);
    assert_eq!(steps[..2], [(TEXT + 24, Code), (CALLER, FramePointer)]);
}

#[test]
fn a_function_on_arm64_starts_right_after_a_call_that_does_not_return() {
    // Twice: paciasp; stp x30, x19, [sp, #-32]!; bl
    let functions = arm64_code(&[0xd503233f, 0xa9be4ffe, 0x94000000].repeat(2));
    let stack = [RETURN, 0, 0, 0, STALE];
    let step = first_step::<Arm64>(&functions, &arm64_code(&[0xd4200000]), &stack, 0);
    assert_eq!(step, Some((RETURN, Code)));
}

#[test]
fn the_prologue_of_the_callee_proves_a_frame_pointer() {
    let step = |frame_size: u8| {
        let mut process = Process::new::<X86_64>(b"\xcc");
        // call 1f; 1: push %rbp; mov %rsp, %rbp; sub $frame_size, %rsp; ret
        process.put(RETURN, b"\x55\x48\x89\xe5\x48\x83\xec");
        process.put(RETURN + 7, &[frame_size, 0xc3, 0, 0, 0, 0, 0, 0, 0]);
        process.words(RETURN - 8, &[0xe8 << 24]);
        process.put_call::<X86_64>(STALE);
        process.words(SP, &[STALE, STALE, RECORD, RETURN]);
        process.steps(start::<X86_64>(0x1000, SP, SP + 16)).0[0]
    };
    assert_eq!(
        [step(16), step(8)],
        [(RETURN, FramePointer), (RETURN, Guess)]
    );
}

#[test]
fn a_c_function_that_never_returns_is_known_by_its_prologue() {
    // call exit; endbr64; push %rbx; sub $16, %rsp
    let prologue = b"\xe8\0\0\0\0\xf3\x0f\x1e\xfa\x53\x48\x83\xec\x10";
    // call; a block that shares a call: push %rax; push %rax; jmp back; and call
    let blocks = b"\xe8\0\0\0\0\x50\x50\xeb\xf0\xe8\0\0\0\0";
    let before = [prologue, &long_x86_64()[..900], blocks].concat();
    let step = |before: &[u8], pc| {
        let stack = [STALE, STALE, 7, pc, STALE, STALE];
        first_step::<X86_64>(before, b"\xe8\0\0\0\0\xcc", &stack, 0)
    };
    assert_eq!(step(&before, RETURN), Some((RETURN, Code)));
    // That call has led to another function.
    assert_eq!(step(&before, STALE), None);

    // An interpreter's jumps look like ends of functions: jmp *%rax; add; jmp *%rax; call
    let handlers = b"\xff\xe0\x48\x01\xc8\xff\xe0\xe8\0\0\0\0";
    // After another function: push %rbx; call; pop %rbx; ret
    let other = b"\xc3\x90\x53\xe8\0\0\0\0\x5b\xc3";
    let before = [other, &prologue[5..], &long_x86_64()[..900], handlers].concat();
    assert_eq!(step(&before, RETURN), Some((RETURN, Code)));
}

#[test]
fn only_startup_code_ends_at_a_frame_pointer_of_zero() {
    let end = |code: &[u8], after: &[u8]| {
        let mut process = Process::new::<X86_64>(b"\xc3");
        process.put(TEXT, &[code, b"\xe8\0\0\0\0", after, &[0; 8]].concat());
        process.words(SP, &[TEXT + code.len() as u64 + 5]);
        process.steps(start::<X86_64>(0x1000, SP, 0)).1
    };
    // call; xor %ebp, %ebp; and $-16, %rsp
    assert_eq!(
        end(b"\xe8\0\0\0\0\x31\xed\x48\x83\xe4\xf0", b"\xf4"),
        Ok(Step::Outermost)
    );
    // ret; xor %ebp, %ebp
    assert_eq!(
        end(b"\xc3\x31\xed", b"\xf4"),
        Err(StepError::NoFramePointer)
    );
    // glibc's clone3() is like that, but has no frame.
    assert_eq!(end(b"\xc3\x31\xed", b"\xc3"), Ok(Step::Outermost));
}

#[test]
fn a_large_java_method_with_a_frame_pointer_takes_little_work() {
    // mov %eax, -0x14000(%rsp); push %rbp; mov %rsp, %rbp; sub $16, %rsp
    let prologue = b"\x89\x84\x24\0\xc0\xfe\xff\x55\x48\x8b\xec\x48\x83\xec\x10";
    let mut process = Process::default();
    process.put(TEXT, &[prologue, &long_x86_64()[..]].concat());
    let (code, mut budget) = (&mut |address| process.read(address), Budget(2500));
    let rule = analyze::<X86_64>(TEXT + 15 + 1500, true, code, &mut budget);
    assert_eq!(rule.unwrap().record_end, NonZeroI16::new(4));
}

#[test]
fn any_analysis_fits_in_its_share_of_a_stacks_budget() {
    assert_eq!(COST_MAX.min(Budget::PER_STACK / 4 * 3), COST_MAX);
}

#[test]
fn an_epilogue_that_lies_behind_gives_the_frame() {
    // jne 1f; add $16, %rsp; pop %rbx; ret; 1:
    let epilogue = b"\x75\x06\x48\x83\xc4\x10\x5b\xc3";
    let before = [&long_x86_64()[..], epilogue, &long_x86_64()[..900]].concat();
    let step = first_step::<X86_64>(&before, b"\xcc", &[STALE, STALE, 7, RETURN], 0);
    assert_eq!(step, Some((RETURN, Code)));
}
