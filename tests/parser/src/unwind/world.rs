// SPDX-License-Identifier: GPL-2.0

//! A made-up process and a file that counts its reads, for the unwinder to step in.

use crate::content::elf::Source;
use crate::unwinder::budget::Budget;
use crate::unwinder::cfi::index::Index;
use crate::unwinder::cfi::rule::Rule;
use crate::unwinder::cfi::tables::{TableReader, Tables};
use crate::unwinder::code::analyze;
use crate::unwinder::code::instruction::InstructionSet;
use crate::unwinder::code::rule::{CodeRule, Fallback};
use crate::unwinder::error::TableError;
use crate::unwinder::step::registers::Registers;
use crate::unwinder::step::{Memory, Step, StepResult};

pub(crate) const SP: u64 = 0x7000_0000_0000;

/// Each register has a value of its own, above sp and a multiple of 8.
pub(crate) fn register<A: InstructionSet>(number: u8) -> u64 {
    if number == A::SP {
        return SP;
    }
    SP + ((u64::from(number) + 1) << 32)
}

/// So has each word of memory. Two results are then equal only if they came from the same place.
pub(crate) fn word_at(address: u64) -> u64 {
    (SP + (1 << 40) + (address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 24)) & !7
}

pub(crate) fn register_count<A: InstructionSet>() -> u8 {
    (size_of::<A::Values>() / 8) as u8
}

pub(crate) fn registers_with<A: InstructionSet>(
    pc: u64,
    value: impl Fn(u8) -> u64,
) -> Registers<A> {
    let mut values: A::Values = Default::default();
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
    let rule = analyze::<A>(registers.pc, !registers.is_interrupted(), code, budget);
    rule.unwrap_or_default()
}

/// A reader for a file that has a search table.
pub(crate) fn reader<'a, 'f>(
    tables: &'a mut Tables,
    source: &'a mut File<'f>,
    budget: &'a mut Budget,
) -> TableReader<'a, File<'f>> {
    TableReader {
        tables,
        source,
        index: Index::default(),
        budget,
    }
}

/// Steps by a rule that needs no file. Code without an FDE is analyzed within `budget`.
pub(crate) fn step_by<A: InstructionSet>(
    registers: &mut Registers<A>,
    rule: &Rule<A>,
    budget: &mut Budget,
    memory: &mut impl Memory,
) -> StepResult {
    match rule {
        Rule::Compact(rule) => registers.step_by_rule(rule, memory),
        Rule::Signal => registers.step_through_signal(memory),
        Rule::Outermost | Rule::FiberStart => Ok(Step::Outermost),
        Rule::NoFde | Rule::Startup => {
            let mut code_rule = code_rule(registers, budget, memory);
            if *rule == Rule::Startup {
                code_rule.fallback = Some(Fallback::Startup);
            }
            registers.step_by_code(&code_rule, memory)
        }
        Rule::Invalid(error) => Err((*error).into()),
        Rule::Complex => panic!("the step needs the file"),
    }
}

/// Looks up an offset and steps by the result, as the kernel does for a frame.
pub(crate) fn step<A: InstructionSet>(
    registers: &mut Registers<A>,
    reader: &mut TableReader<'_, File<'_>>,
    offset: u64,
    memory: &mut impl Memory,
) -> Result<Step, TableError<()>> {
    match reader.lookup(offset)?.0 {
        Rule::Complex => reader.with_row(offset, |cursor, fde, row| {
            registers.step_by_row(cursor, fde, row, memory)
        }),
        rule => step_by(registers, &rule, reader.budget, memory).map_err(TableError::Step),
    }
}
