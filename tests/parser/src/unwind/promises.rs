// SPDX-License-Identifier: GPL-2.0

//! What must hold for any bytes at all. The property tests and the fuzzer share these.

use super::generate::CODE;
use super::world::{reader, register, registers_with, step, word_at, File};
use crate::unwinder::arch::arm64::Arm64;
use crate::unwinder::arch::x86_64::X86_64;
use crate::unwinder::budget::Budget;
use crate::unwinder::cfi::index::EhFrameSection;
use crate::unwinder::cfi::tables::Tables;
use crate::unwinder::code::instruction::InstructionSet;
use crate::unwinder::code::{analyze, COST_MAX};
use crate::unwinder::error::TableError;
use crate::unwinder::step::Step;

/// The most reads that a stack's budget pays for.
const READS_MAX: u32 = Budget::PER_STACK / 10;

/// The most times that a walk does not go up, apart from empty frames.
const DETOURS_MAX: usize = 32;

/// Panics if the unwinder breaks a promise on `bytes`, as tables, as code or as a stack.
pub fn check_all(bytes: &[u8]) {
    check_as::<X86_64>(bytes);
    check_as::<Arm64>(bytes);
    check_code(bytes);
}

/// Panics if the analysis of `bytes` as code breaks a promise.
pub fn check_code(bytes: &[u8]) {
    for quarter in 0..4 {
        let (pc, is_return_address) = (bytes.len() as u64 / 4 * quarter, quarter % 2 == 1);
        check_analysis::<X86_64>(bytes, pc, is_return_address);
        check_analysis::<Arm64>(bytes, pc & !3, is_return_address);
    }
}

/// The work is bounded and paid for. A rule is cached, so it must not depend on the budget.
fn check_analysis<A: InstructionSet>(bytes: &[u8], pc: u64, is_return_address: bool) {
    let run = |work| {
        let (mut budget, mut reads) = (Budget(work), 0);
        let read = &mut |address: u64| {
            assert_eq!(address % 8, 0);
            reads += 1;
            let word = bytes.get(address as usize..)?.first_chunk()?;
            Some(u64::from_le_bytes(*word))
        };
        let rule = analyze::<A>(pc, is_return_address, read, &mut budget);
        assert!(reads <= work - budget.0);
        (rule, work - budget.0)
    };
    let (rule, cost) = run(COST_MAX);
    assert!(rule.is_some());
    assert_eq!((run(cost).0, run(cost - 1).0), (rule, None));
}

fn check_as<A: InstructionSet>(bytes: &[u8]) {
    let mut file = File::new(bytes);
    let found = Tables::find::<A, _>(&mut file, &mut Budget::for_stack()).unwrap();
    if file.reads > 0 {
        let failing = &mut failing_copy(bytes, &file);
        let again = Tables::find::<A, _>(failing, &mut Budget::for_stack());
        assert_eq!(again, Err(TableError::Read(())));
    }
    assert_eq!(
        found.extents().is_some(),
        matches!(found, Tables::Elf(_)) && !found.needs_index()
    );
    let section = EhFrameSection::find::<A, _>(&mut file, u64::MAX).unwrap();
    let mut fdes = 0;
    let scan = section.scan::<A, _>(&mut file, usize::MAX, |_| fdes += 1);
    assert!(scan.is_ok() && (fdes == 0 || fdes * 8 < bytes.len()));
    for offset in (CODE - 1..CODE + 200).step_by(13) {
        check_lookup::<A>(bytes, found, offset);
        check_walk::<A>(bytes, found, offset);
    }
}

fn failing_copy<'a>(bytes: &'a [u8], of: &File<'_>) -> File<'a> {
    let mut file = File::new(bytes);
    file.failing = 1 + bytes.len() as u32 % of.reads;
    file
}

/// A rule is cached for good, so it must depend on nothing but the content.
fn check_lookup<A: InstructionSet>(bytes: &[u8], fresh: Tables, offset: u64) {
    let lookup = |tables: &mut Tables, file: &mut File<'_>, work| {
        reader(tables, file, &mut Budget(work)).lookup::<A>(offset)
    };
    let mut file = File::new(bytes);
    let rule = lookup(&mut { fresh }, &mut file, Budget::PER_STACK).unwrap();
    if file.reads > 0 {
        let failing = &mut failing_copy(bytes, &file);
        let again = lookup(&mut { fresh }, failing, Budget::PER_STACK);
        assert_eq!(again, Err(TableError::Read(())));
    }
    if let Ok(on_a_budget) = lookup(&mut { fresh }, &mut File::new(bytes), 150) {
        assert_eq!(on_a_budget, rule);
    }
}

/// Memory below the stack is the file, so that its bytes are also run as code.
fn check_walk<A: InstructionSet>(bytes: &[u8], mut tables: Tables, offset: u64) {
    let memory = &mut |address: u64| match bytes.get(address as usize..) {
        Some(rest) => rest.first_chunk().copied().map(u64::from_le_bytes),
        None if address & 8 != 0 => Some(CODE + word_at(address) / 8 % 200),
        None => Some(word_at(address)),
    };
    let mut registers = registers_with::<A>(offset, register::<A>);
    let (file, budget) = (&mut File::new(bytes), &mut Budget::for_stack());
    if offset % 4 == 0 && registers.step_at_entry(memory).is_err() {
        return;
    }
    let (mut down, mut level) = (0, 0);
    for _ in 0..100 {
        let (sp, offset) = (registers.sp(), registers.lookup_address());
        let reader = &mut reader(&mut tables, file, budget);
        let rule = reader.lookup(offset);
        let tries_fast = sp & 8 != 0;
        if tries_fast && rule.is_ok_and(|(rule, _)| registers.step_fast(&rule, memory).is_some()) {
            assert!(registers.sp() > sp);
            continue;
        }
        match step(&mut registers, reader, offset, memory) {
            Ok(Step::Caller) => {}
            Ok(Step::Outermost) | Err(TableError::Step(_)) => break,
            other => panic!("{other:?}"),
        }
        // As for a uretprobe, the kernel may put any address in its place.
        registers.pc &= !1;
        down += usize::from(registers.sp() < sp);
        level = if registers.sp() == sp { level + 1 } else { 0 };
    }
    assert!(file.reads <= READS_MAX && down <= DETOURS_MAX && level <= 2 * DETOURS_MAX);
}
