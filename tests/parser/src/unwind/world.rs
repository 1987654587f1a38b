// SPDX-License-Identifier: GPL-2.0

//! A made-up process and a watched file, for the unwinder to step in.

use crate::unwinder::code::{analyze, CodeRule};
use crate::unwinder::cfi::index::Index;
use crate::unwinder::code::{InstructionSet};
use crate::unwinder::budget::{Budget};
use crate::unwinder::cfi::{Error, Rule, Tables};
use crate::unwinder::step::{Memory, Registers, Step};
use crate::content::elf::{Source};

pub(crate) const SP: u64 = 0x7000_0000_0000;

/// Each register has a value of its own, above sp and a multiple of 8.
pub(crate) fn register<A: InstructionSet>(number: u8) -> u64 {
    match number == A::SP {
        true => SP,
        false => SP + ((u64::from(number) + 1) << 32),
    }
}

/// So has each word of memory. Two results are then equal only if they came from the same place.
pub(crate) fn word_at(address: u64) -> u64 {
    (SP + (1 << 40) + (address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 24)) & !7
}

pub(crate) fn register_count<A: InstructionSet>() -> u8 {
    (size_of::<A::Values>() / 8) as u8
}

pub(crate) fn registers_with<A: InstructionSet>(pc: u64, value: impl Fn(u8) -> u64) -> Registers<A> {
    let mut values: A::Values = crate::unwinder::arch::Array::filled(0);
    for (number, slot) in (0..).zip(values.as_mut()) {
        *slot = value(number);
    }
    Registers::new(values, pc)
}

/// A function can stand for memory. All that is far below the stack is then code.
impl<F: FnMut(u64) -> Option<u64>> Memory for F {
    fn read(&mut self, address: u64) -> Option<u64> {
        self(address)
    }

    fn is_code(&mut self, address: u64) -> bool {
        address < 1 << 32
    }
}

/// A source that counts, can fail, and panics when the unwinder breaks its side of the contract.
pub(crate) struct File<'a> {
    bytes: &'a [u8],
    page: u64,
    pub(crate) reads: u32,
    pub(crate) page_turns: u32,
    /// The number, from 1, of the read that fails.
    pub(crate) failing: u32,
}

impl<'a> File<'a> {
    pub(crate) fn new(bytes: &'a [u8]) -> Self {
        Self {
            bytes,
            page: u64::MAX,
            reads: 0,
            page_turns: 0,
            failing: 0,
        }
    }
}

impl Source for File<'_> {
    type Error = ();

    fn size(&self) -> u64 {
        self.bytes.size()
    }

    fn read(&mut self, offset: u64, buf: &mut [u8]) -> Result<(), ()> {
        assert!((1..=64).contains(&buf.len()), "read of {}", buf.len());
        buf.copy_from_slice(&self.bytes[offset as usize..][..buf.len()]);
        for page in [offset, offset + buf.len() as u64 - 1].map(|at| at / 4096) {
            self.page_turns += u32::from(page != self.page);
            self.page = page;
        }
        self.reads += 1;
        (self.reads != self.failing).then_some(()).ok_or(())
    }
}

/// Analyzes the code in memory, as the kernel does for generated code.
pub(crate) fn code_rule<A: InstructionSet>(
    registers: &Registers<A>,
    budget: &mut Budget,
    memory: &mut impl Memory,
) -> CodeRule {
    let code = &mut |address| memory.read(address);
    let rule = analyze::<A>(registers.pc(), !registers.is_interrupted(), code, budget);
    rule.unwrap_or(CodeRule::UNKNOWN)
}

/// Looks up an offset and steps by the result, as the kernel does for a frame.
pub(crate) fn step<A: InstructionSet>(
    registers: &mut Registers<A>,
    tables: &mut Tables,
    file: &mut File<'_>,
    offset: u64,
    budget: &mut Budget,
    memory: &mut impl Memory,
) -> Result<Step, Error<()>> {
    let (mut rule, _) = tables.lookup(file, Index::EMPTY, offset, budget)?;
    if rule == Rule::NoFde {
        rule = Rule::Code(code_rule(registers, budget, memory));
    }
    match registers.step(&rule, memory).map_err(Error::Stop)? {
        Step::NeedsTables => {
            registers.step_by_tables(tables, file, Index::EMPTY, offset, budget, memory)
        }
        step => Ok(step),
    }
}
