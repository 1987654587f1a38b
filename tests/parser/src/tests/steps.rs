// SPDX-License-Identifier: GPL-2.0

//! The unwinder's steps without an FDE, and what ends a walk. The code is from real programs.

use crate::unwind::generate::{file_of, Function, CODE};
use crate::unwind::world::{reader, registers_with, step_by, File, SP};
use crate::unwinder::arch::arm64::Arm64;
use crate::unwinder::arch::x86_64::X86_64;
use crate::unwinder::budget::Budget;
use crate::unwinder::cfi::rule::Rule;
use crate::unwinder::cfi::tables::Tables;
use crate::unwinder::code::instruction::InstructionSet;
use crate::unwinder::code::rule::CodeRule;
use crate::unwinder::error::StepError;
use crate::unwinder::step::registers::Registers;
use crate::unwinder::step::{Method, Step, StepResult};
use std::collections::HashMap;

const TEXT: u64 = 0x1000;
/// Return addresses, each of which follows a call.
pub(super) const CALLER: u64 = 0x2010;
pub(super) const OUTER: u64 = 0x3010;
/// The frame record of `CALLER`'s function.
pub(super) const RECORD: u64 = SP + 0x100;

#[derive(Default)]
pub(super) struct Process(HashMap<u64, u8>);

impl Process {
    pub(super) fn new<A: InstructionSet>(code: &[u8]) -> Self {
        let mut process = Self::default();
        process.put(TEXT - 32, &[0; 256]);
        process.put(TEXT, code);
        process.put_call::<A>(CALLER);
        process.put_call::<A>(OUTER);
        process.words(RECORD, &[0, OUTER]);
        process
    }

    pub(super) fn put_call<A: InstructionSet>(&mut self, return_address: u64) {
        let call = if A::HAS_LINK_REGISTER {
            0x9400_0000 << 32
        } else {
            0xe8 << 24
        };
        self.words(return_address - 8, &[call, 0]);
    }

    pub(super) fn put(&mut self, address: u64, bytes: &[u8]) {
        self.0.extend((address..).zip(bytes.iter().copied()));
    }

    pub(super) fn words(&mut self, address: u64, words: &[u64]) {
        for (address, word) in (address..).step_by(8).zip(words) {
            self.put(address, &word.to_le_bytes());
        }
    }

    pub(super) fn read(&self, address: u64) -> Option<u64> {
        let byte = |index| self.0.get(&address.wrapping_add(index)).copied();
        (0..8)
            .rev()
            .try_fold(0, |word, index| Some((word << 8) | u64::from(byte(index)?)))
    }

    /// Has no budget for an analysis, so code without an FDE is left by its frame pointer.
    fn step<A: InstructionSet>(&self, registers: &mut Registers<A>, rule: Rule<A>) -> StepResult {
        let memory = &mut |address| self.read(address);
        step_by(registers, &rule, &mut Budget(0), memory)
    }

    /// The callers, with no FDE anywhere, and how the walk ended.
    fn walk<A: InstructionSet>(&self, registers: Registers<A>) -> (Vec<u64>, StepResult) {
        let (steps, end) = self.steps(registers);
        (steps.iter().map(|step| step.0).collect(), end)
    }

    /// The same, with how each caller was found.
    pub(super) fn steps<A: InstructionSet>(
        &self,
        mut registers: Registers<A>,
    ) -> (Vec<(u64, Method)>, StepResult) {
        let mut callers = Vec::new();
        loop {
            let memory = &mut |address| self.read(address);
            let budget = &mut Budget::for_stack();
            match step_by(&mut registers, &Rule::NoFde, budget, memory) {
                Ok(Step::Caller) => callers.push((registers.pc, registers.method())),
                end => return (callers, end),
            }
        }
    }
}

/// The link register, if any, holds `CALLER`.
pub(super) fn start<A: InstructionSet>(pc: u64, sp: u64, fp: u64) -> Registers<A> {
    registers_with(pc, |number| match number {
        _ if number == A::SP => sp,
        _ if number == A::FP => fp,
        _ if number == A::RETURN_COLUMN => CALLER,
        _ => 0,
    })
}

fn whole() -> (Vec<u64>, StepResult) {
    (vec![CALLER, OUTER], Ok(Step::Outermost))
}

pub(super) fn arm64_code(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn rule_of<A: InstructionSet>(instructions: &[u8]) -> Rule<A> {
    let bytes = file_of::<A>(&[Function {
        size: 4,
        instructions: instructions.to_vec(),
        ..Function::default()
    }]);
    let (file, budget) = (&mut File::new(&bytes), &mut Budget::for_stack());
    let mut tables = Tables::find::<A, _>(file, budget).unwrap();
    reader(&mut tables, file, budget).lookup(CODE).unwrap().0
}

/// Each stop is an offset in the code, the bytes pushed since the call, and whether rbp is set.
fn check_x86_64(code: &[u8], stops: &[(u64, u64, bool)]) {
    let mut process = Process::new::<X86_64>(code);
    process.words(SP - 32, &[OUTER, OUTER, OUTER, RECORD, CALLER]);
    for &(offset, pushed, has_frame) in stops {
        let fp = if has_frame { SP - 8 } else { RECORD };
        let registers = start::<X86_64>(TEXT + offset, SP - pushed, fp);
        assert_eq!(process.walk(registers), whole(), "at {offset}");
    }
}

#[test]
fn x86_64_prologues_and_epilogues() {
    // Go: cmp 16(%r14), %rsp; jbe; push %rbp; mov %rsp, %rbp; sub $16, %rsp; call;
    // add $16, %rsp; pop %rbp; ret
    let code = b"\x49\x3b\x66\x10\x76\x13\x55\x48\x89\xe5\x48\x83\xec\x10\xe8\0\0\0\0\
        \x48\x83\xc4\x10\x5d\xc3";
    let before = [(0, 0, false), (4, 0, false), (6, 0, false), (7, 8, false)];
    let after = [
        (10, 8, true),
        (14, 24, true),
        (19, 24, true),
        (23, 8, true),
        (24, 0, false),
    ];
    check_x86_64(code, &[&before[..], &after].concat());
}

#[test]
fn x86_64_leaf_with_a_loop() {
    // 1: test %rdi, %rdi; je 2f; vpaddd (%rdi), %ymm0, %ymm0; dec %rdi; jmp 1b; 2: ret
    let code = b"\x48\x85\xff\x74\x09\xc5\xfd\xfe\x07\x48\xff\xcf\xeb\xf2\xc3";
    check_x86_64(code, &[0, 3, 5, 9, 12, 14].map(|offset| (offset, 0, false)));
}

#[test]
fn x86_64_plt_of_lld() {
    // 1: push got+8; jmp *got+16; nop; then an entry: jmp *got+24; push $0; jmp 1b
    let code = b"\xff\x35\0\0\0\0\xff\x25\0\0\0\0\x0f\x1f\x40\0\
        \xff\x25\0\0\0\0\x68\0\0\0\0\xe9\xe0\xff\xff\xff";
    let stops = [(16, 0), (22, 0), (27, 8), (0, 8), (6, 16)];
    check_x86_64(code, &stops.map(|(offset, pushed)| (offset, pushed, false)));
}

#[test]
fn a_call_that_never_returns_is_not_followed() {
    // push %rbp; mov %rsp, %rbp; sub $16, %rsp; call abort; then the next function's prologue
    let code = b"\x55\x48\x89\xe5\x48\x83\xec\x10\xe8\0\0\0\0\x55\x48\x89\xe5";
    check_x86_64(code, &[(8, 24, true)]);
}

#[test]
fn a_stack_probe_is_not_taken_for_one_page() {
    // 1: sub $4096, %rsp; cmp %r11, %rsp; jne 1b; add $8192, %rsp; pop %rbp; ret
    let code = b"\x48\x81\xec\0\x10\0\0\x4c\x39\xdc\x75\xf4\x48\x81\xc4\0\x20\0\0\x5d\xc3";
    check_x86_64(code, &[(0, 8, true), (7, 4104, true), (10, 4104, true)]);
}

#[test]
fn arm64_prologue_epilogue_and_plt() {
    // paciasp; stp x29, x30, [sp, #-32]!; mov x29, sp; bl; ldp x29, x30, [sp], #32; autiasp; ret
    // adrp x16; ldr x17, [x16]; add x16, x16, #0; br x17
    let mut process = Process::new::<Arm64>(&arm64_code(&[
        0xd503233f, 0xa9be7bfd, 0x910003fd, 0x94000000, 0xa8c27bfd, 0xd50323bf, 0xd65f03c0,
        0x90000010, 0xf9400211, 0x91000210, 0xd61f0220,
    ]));
    process.words(SP - 32, &[RECORD, CALLER]);
    for index in 0..11 {
        let sp = if (2..=4).contains(&index) {
            SP - 32
        } else {
            SP
        };
        let fp = if (3..=4).contains(&index) { sp } else { RECORD };
        let registers = start::<Arm64>(TEXT + 4 * index, sp, fp);
        assert_eq!(process.walk(registers), whole(), "at {index}");
    }
}

#[test]
fn arm64_first_plt_entry() {
    // bti c; stp x16, x30, [sp, #-16]!; adrp x16; ldr x17, [x16]; add x16, x16, #0; br x17
    let process = Process::new::<Arm64>(&arm64_code(&[
        0xd503245f, 0xa9bf7bf0, 0x90000010, 0xf9400211, 0x91000210, 0xd61f0220,
    ]));
    for index in 0..6 {
        let sp = if index < 2 { SP } else { SP - 16 };
        let registers = start::<Arm64>(TEXT + 4 * index, sp, RECORD);
        assert_eq!(process.walk(registers), whole(), "at {index}");
    }
}

#[test]
fn a_frame_pointer_of_zero_is_the_end_only_at_startup() {
    let mut process = Process::new::<X86_64>(b"\xcc");
    process.words(SP, &[CALLER]);
    for (rule, end) in [
        (Rule::Startup, Ok(Step::Outermost)),
        (Rule::NoFde, Err(StepError::NoFramePointer)),
    ] {
        let mut registers = start::<X86_64>(TEXT, SP, 0);
        process.step(&mut registers, rule_of(&[])).unwrap();
        assert_eq!(process.step(&mut registers, rule), end);
    }
}

#[test]
fn gos_entry_from_c_has_one_frame() {
    let mut process = Process::new::<X86_64>(b"\xcc");
    process.words(SP, &[SP + 8, RECORD, CALLER]);
    assert_eq!(process.walk(start::<X86_64>(TEXT, SP, SP)), whole());
}

#[test]
fn a_realigned_frame_that_has_popped_rbp_keeps_it() {
    let mut process = Process::new::<X86_64>(b"\xcc");
    process.words(SP, &[CALLER]);
    let mut registers = start::<X86_64>(TEXT, SP, RECORD);
    // rbp is said to be saved where it points.
    let step = process.step(&mut registers, rule_of(b"\x10\x06\x02\x76\0"));
    assert_eq!(
        (step, process.walk(registers).0),
        (Ok(Step::Caller), vec![OUTER])
    );
}

#[test]
fn a_fast_step_loses_what_it_does_not_track() {
    let mut process = Process::default();
    process.words(SP, &[RECORD, CALLER]);
    let (saves_rbx, from_rbx) = (rule_of(b"\x0e\x10\x83\x02"), rule_of(b"\x0c\x03\x10"));
    process.words(RECORD, &[0, OUTER]);

    let mut registers = start::<X86_64>(TEXT, SP, 0);
    let fast = registers.step_fast(&saves_rbx, &mut |address| process.read(address));
    let next = process.step(&mut registers, from_rbx);
    assert_eq!((fast, next), (Some(()), Err(StepError::UnknownRegister)));

    let mut registers = start::<X86_64>(TEXT, SP, 0);
    process.step(&mut registers, saves_rbx).unwrap();
    process.step(&mut registers, from_rbx).unwrap();
    assert_eq!(registers.pc, OUTER);
}

#[test]
fn a_known_entry_needs_no_code() {
    let mut process = Process::new::<X86_64>(b"\xcc");
    process.words(SP, &[CALLER]);
    let mut registers = start::<X86_64>(TEXT, SP, RECORD);
    let step = registers.step_at_entry(&mut |address| process.read(address));
    assert_eq!(
        (step, registers.pc, registers.sp()),
        (Ok(Step::Caller), CALLER, SP + 8)
    );
}

#[test]
fn arm64_finds_sp_again_after_a_frame_pointer() {
    let mut process = Process::new::<Arm64>(&[]);
    process.words(SP, &[RECORD, CALLER]);
    // The CFA is sp + 64, with the frame record 48 bytes below it, or with none.
    let with_record = rule_of::<Arm64>(b"\x0e\x40\x9d\x06\x9e\x05");
    let without = rule_of::<Arm64>(b"\x0e\x40\x9e\x05");
    for (rule, outcome) in [
        (with_record, Ok((OUTER, RECORD + 48))),
        (without, Err(StepError::UnknownRegister)),
    ] {
        let mut registers = start::<Arm64>(TEXT, SP, SP);
        process.step(&mut registers, Rule::NoFde).unwrap();
        let step = process.step(&mut registers, rule);
        assert_eq!(step.map(|_| (registers.pc, registers.sp())), outcome);
    }
}

#[test]
fn a_link_register_serves_only_the_interrupted_frame() {
    let (process, leaf) = (Process::default(), rule_of::<Arm64>(&[]));
    let mut registers = start::<Arm64>(TEXT, SP, 0);
    assert_eq!(process.step(&mut registers, leaf), Ok(Step::Caller));
    assert_eq!(
        process.step(&mut registers, leaf),
        Err(StepError::UnknownRegister)
    );
}

#[test]
fn a_frame_pointer_step_forgets_the_other_registers() {
    let process = Process::new::<X86_64>(b"\xcc");
    let mut registers = start::<X86_64>(TEXT, SP, RECORD);
    process.step(&mut registers, Rule::NoFde).unwrap();
    let from_rbx = rule_of(b"\x0c\x03\x20");
    assert_eq!(
        process.step(&mut registers, from_rbx),
        Err(StepError::UnknownRegister)
    );
}

#[test]
fn a_frame_pointer_goes_down_only_to_a_call_on_another_stack() {
    let low = SP - (1 << 30);
    let walk = |record, words: &[u64]| {
        let mut process = Process::new::<X86_64>(b"\xcc");
        process.words(record, words);
        process.walk(start::<X86_64>(TEXT, SP, record))
    };
    assert_eq!(walk(low, &[low + 16, CALLER, 0, OUTER]), whole());
    // A function pointer in the heap, no chain, a frame that has returned, and no alignment.
    assert_eq!(walk(low, &[low + 16, TEXT, 0, OUTER]).0, []);
    assert_eq!(walk(low, &[7, CALLER]).0, []);
    assert_eq!(walk(SP - 64, &[RECORD, CALLER]).0, []);
    assert_eq!(walk(SP + 4, &[RECORD, CALLER]).0, []);
    // A record that points at itself.
    assert_eq!(
        walk(SP, &[SP, CALLER]),
        (vec![CALLER], Err(StepError::NoFramePointer))
    );
}

/// The offsets are those of sp, the frame pointer and pc in the kernel's signal frame.
fn check_sigreturn<A: InstructionSet>(code: &[u8], second_instruction: u64, offsets: [u64; 3]) {
    let mut process = Process::new::<A>(code);
    let frame = SP + (1 << 30);
    for (offset, value) in offsets.into_iter().zip([SP, RECORD, CALLER]) {
        process.words(frame + offset, &[value]);
    }
    for pc in [TEXT, TEXT + second_instruction] {
        assert_eq!(process.walk(start::<A>(pc, frame, 0)), whole());
    }
    process.words(frame + offsets[0], &[frame]);
    process.words(frame + offsets[2], &[TEXT]);
    let (_, end) = process.walk(start::<A>(TEXT, frame, 0));
    assert_eq!(end, Err(StepError::OverBudget));
}

#[test]
fn signal_trampolines_without_an_fde() {
    check_sigreturn::<X86_64>(b"\x48\xc7\xc0\x0f\0\0\0\x0f\x05", 7, [160, 120, 168]);
    let registers = 128 + 184;
    let offsets = [31, 29, 32].map(|index| registers + 8 * index);
    check_sigreturn::<Arm64>(&arm64_code(&[0xd2801168, 0xd4000001]), 4, offsets);
}

#[test]
fn a_code_rule_is_small() {
    assert_eq!(size_of::<CodeRule>(), 16);
}
