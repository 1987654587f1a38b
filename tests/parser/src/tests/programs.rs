// SPDX-License-Identifier: GPL-2.0

//! Runs random programs without FDEs, and walks the stack at each instruction.

use super::for_seeds;
use super::steps::Process;
use crate::unwind::world::{registers_with, SP};
use crate::unwinder::arch::arm64::Arm64;
use crate::unwinder::arch::x86_64::X86_64;
use crate::unwinder::code::instruction::InstructionSet;
use crate::unwinder::step::Method;
use fastrand::Rng;

const START: u64 = 0x2_0000;

#[derive(Clone, Copy)]
enum Op {
    AddToSp(i64),
    /// The frame pointer and the link register, at an offset from sp.
    SaveFp(i64),
    RestoreFp(i64),
    SaveLink(i64),
    RestoreLink(i64),
    SetFp,
    OverwriteFp,
    SpFromFp,
    Call(usize),
    Return,
}
use Op::*;

type Instruction = (Vec<u8>, Vec<Op>);

/// The instructions from which a function is put together.
struct Parts {
    prologue: Vec<Instruction>,
    epilogue: Vec<Instruction>,
    plain: Instruction,
    /// Branches are never taken.
    branch: fn(i32) -> Vec<u8>,
    call: &'static [u8],
    nop: &'static [u8],
}

fn x86_64_parts(rng: &mut Rng, is_leaf: bool) -> Parts {
    let one = |bytes: &[u8], ops: &[Op]| (bytes.to_vec(), ops.to_vec());
    let size = 16 * rng.u8(1..7);
    let push_rbp = one(b"\x55", &[AddToSp(-8), SaveFp(0)]);
    let pop_rbp = one(b"\x5d", &[RestoreFp(0), AddToSp(8)]);
    let sub = one(&[0x48, 0x83, 0xec, size], &[AddToSp(-i64::from(size))]);
    let add = one(&[0x48, 0x83, 0xc4, size], &[AddToSp(size.into())]);
    let framed = vec![
        push_rbp.clone(),
        one(b"\x48\x89\xe5", &[SetFp]),
        sub.clone(),
    ];
    let leave = one(b"\xc9", &[SpFromFp, RestoreFp(0), AddToSp(8)]);
    let (prologue, mut epilogue) = match rng.u8(..4 + u8::from(is_leaf)) {
        0 => (framed, vec![leave]),
        1 => (framed, vec![add, pop_rbp]),
        2 => (vec![sub], vec![add]),
        3 => {
            let overwrite = one(b"\x48\x89\xfd", &[OverwriteFp]);
            (vec![push_rbp, sub, overwrite], vec![add, pop_rbp])
        }
        _ => (vec![], vec![]),
    };
    epilogue.push(one(b"\xc3", &[Return]));
    Parts {
        prologue,
        epilogue,
        plain: one(b"\x48\x01\xc8", &[]),
        branch: |distance| [&b"\x0f\x85"[..], &(distance - 6).to_le_bytes()].concat(),
        call: b"\xe8\0\0\0\0",
        nop: b"\x90",
    }
}

fn arm64_parts(rng: &mut Rng, is_leaf: bool) -> Parts {
    let one = |word: u32, ops: &[Op]| (word.to_le_bytes().to_vec(), ops.to_vec());
    let size = 16 * rng.u32(1..7);
    let (up, down) = (AddToSp(size.into()), AddToSp(-i64::from(size)));
    let (prologue, mut epilogue) = match rng.u8(..2 + u8::from(is_leaf)) {
        // stp x29, x30, [sp, #-size]!; mov x29, sp; and ldp x29, x30, [sp], #size
        0 => {
            let stp = 0xa980_7bfd | ((128 - size / 8) << 15);
            let ldp = 0xa8c0_7bfd | ((size / 8) << 15);
            let save = one(stp, &[down, SaveFp(0), SaveLink(8)]);
            let restore = one(ldp, &[RestoreFp(0), RestoreLink(8), up]);
            (vec![save, one(0x9100_03fd, &[SetFp])], vec![restore])
        }
        // str x30, [sp, #-size]!; and ldr x30, [sp], #size
        1 => (
            vec![one(
                0xf800_0ffe | ((512 - size) << 12),
                &[down, SaveLink(0)],
            )],
            vec![one(0xf840_07fe | (size << 12), &[RestoreLink(0), up])],
        ),
        _ => (vec![], vec![]),
    };
    epilogue.push(one(0xd65f_03c0, &[Return]));
    Parts {
        prologue,
        epilogue,
        plain: one(0x8b01_0000, &[]),
        branch: |distance| {
            (0x5400_0001 | ((distance & 0x1f_ffff) << 3))
                .to_le_bytes()
                .into()
        },
        call: b"\0\0\0\x94",
        nop: b"\x1f\x20\x03\xd5",
    }
}

/// It calls only the functions before it. Each may end in a call that never returns.
fn function(rng: &mut Rng, parts: Parts, callees: usize) -> Vec<Instruction> {
    let size = |code: &[Instruction]| code.iter().map(|one| one.0.len() as i32).sum::<i32>();
    let mut body = Vec::new();
    for _ in 0..rng.usize(1..12) {
        body.push(match rng.u8(..4) {
            0 if callees > 0 => (parts.call.to_vec(), vec![Call(rng.usize(..callees))]),
            1 => ((parts.branch)(-size(&body)), vec![]),
            _ => parts.plain.clone(),
        });
    }
    let mut code = parts.epilogue;
    if callees > 0 && rng.bool() {
        let distance = (parts.branch)(0).len() as i32 + size(&code);
        body.push(((parts.branch)(distance), vec![]));
        code.push((parts.call.to_vec(), vec![]));
    }
    code.extend(vec![(parts.nop.to_vec(), vec![]); rng.usize(..3)]);
    [parts.prologue, body, code].concat()
}

struct Machine {
    /// Keeps the return addresses of earlier calls, as a real stack does.
    process: Process,
    sp: u64,
    fp: u64,
    link: u64,
    /// The return addresses, outermost first.
    callers: Vec<u64>,
    stops: u32,
}

impl Machine {
    fn check<A: InstructionSet>(&mut self, pc: u64) {
        let registers = registers_with::<A>(pc, |number| match number {
            _ if number == A::SP => self.sp,
            _ if number == A::FP => self.fp,
            _ if number == A::RETURN_COLUMN => self.link,
            _ => 0,
        });
        let (steps, _) = self.process.steps(registers);
        let proven = steps.iter().filter(|step| step.1 != Method::Guess);
        let found: Vec<_> = proven.map(|step| step.0).take(self.callers.len()).collect();
        let callers: Vec<_> = self.callers.iter().rev().copied().collect();
        let code = (0..6).map(|word| self.process.read(pc - 16 + 8 * word).map(u64::swap_bytes));
        assert_eq!(found, callers, "at {pc:#x} in {:x?}", Vec::from_iter(code));
        self.stops += 1;
    }

    fn run<A: InstructionSet>(&mut self, functions: &[(u64, Vec<Instruction>)], index: usize) {
        let (mut pc, code) = (functions[index].0, &functions[index].1);
        for (bytes, ops) in code {
            self.check::<A>(pc);
            pc += bytes.len() as u64;
            for &op in ops {
                let (sp, process) = (self.sp, &mut self.process);
                let at = |offset| sp.wrapping_add_signed(offset);
                match op {
                    AddToSp(size) => self.sp = at(size),
                    SaveFp(offset) => process.words(at(offset), &[self.fp]),
                    SaveLink(offset) => process.words(at(offset), &[self.link]),
                    RestoreFp(offset) => self.fp = process.read(at(offset)).unwrap(),
                    RestoreLink(offset) => self.link = process.read(at(offset)).unwrap(),
                    SetFp => self.fp = sp,
                    OverwriteFp => self.fp = 42,
                    SpFromFp => self.sp = self.fp,
                    Call(callee) => {
                        if !A::HAS_LINK_REGISTER {
                            self.sp -= 8;
                            process.words(self.sp, &[pc]);
                        }
                        self.link = pc;
                        self.callers.push(pc);
                        self.run::<A>(functions, callee);
                        self.callers.pop();
                        self.sp = sp;
                    }
                    Return => return,
                }
            }
        }
    }
}

fn check_programs<A: InstructionSet>(parts: fn(&mut Rng, bool) -> Parts) {
    let mut stops = 0;
    for_seeds(150, |rng| {
        let (mut process, mut functions, mut end) = (Process::default(), Vec::new(), START);
        process.put(SP - 1024, &[0; 1056]);
        for callees in 0..5 {
            let parts = parts(rng, callees == 0);
            let code = function(rng, parts, callees);
            let bytes: Vec<u8> = code.iter().flat_map(|one| one.0.clone()).collect();
            process.put(end, &bytes);
            functions.push((end, code));
            end += bytes.len() as u64;
        }
        process.put(end, &[0; 8]);
        let mut machine = Machine {
            process,
            sp: SP,
            fp: 0,
            link: 0,
            callers: Vec::new(),
            stops: 0,
        };
        machine.run::<A>(&functions, 4);
        stops += machine.stops;
    });
    assert!(stops > 5000, "{stops}");
}

#[test]
fn x86_64_walks_have_every_caller() {
    check_programs::<X86_64>(x86_64_parts);
}

#[test]
fn arm64_walks_have_every_caller() {
    check_programs::<Arm64>(arm64_parts);
}
