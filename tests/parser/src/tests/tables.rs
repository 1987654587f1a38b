// SPDX-License-Identifier: GPL-2.0

//! The unwinder's lookup, on valid, damaged and hostile tables.

use super::for_seeds;
use crate::unwind::generate::{file_of, random_file, uleb, Function, CODE};
use crate::unwind::{compare::Tally, promises::check_all, world::reader, world::File};
use crate::unwinder::arch::arm64::Arm64;
use crate::unwinder::arch::x86_64::X86_64;
use crate::unwinder::budget::Budget;
use crate::unwinder::cfi::index::{self, EhFrameSection, Index, IndexEntry};
use crate::unwinder::cfi::rule::Rule;
use crate::unwinder::cfi::tables::Tables;
use crate::unwinder::error::{CfiError, StepError, TableError};

fn find(bytes: &[u8]) -> Tables {
    Tables::find::<X86_64, _>(&mut File::new(bytes), &mut Budget::for_stack()).unwrap()
}

fn lookup(bytes: &[u8], offset: u64, budget: &mut Budget) -> Result<Rule<X86_64>, TableError<()>> {
    let (tables, file) = (&mut find(bytes), &mut File::new(bytes));
    Ok(reader(tables, file, budget).lookup(offset)?.0)
}

fn with_instructions(instructions: &[u8]) -> Vec<u8> {
    file_of::<X86_64>(&[Function {
        size: 16,
        instructions: instructions.to_vec(),
        ..Function::default()
    }])
}

fn rule_of(instructions: &[u8]) -> Rule<X86_64> {
    let bytes = with_instructions(instructions);
    lookup(&bytes, CODE + 15, &mut Budget::for_stack()).unwrap()
}

#[test]
fn rules_are_small() {
    assert_eq!(size_of::<Rule<X86_64>>(), 16);
    assert_eq!(size_of::<Rule<Arm64>>(), 24);
}

#[test]
fn random_tables_give_gimlis_registers() {
    let mut tally = Tally::default();
    for_seeds(1500, |rng| {
        tally.compare(&random_file(rng));
        assert_eq!(tally.differences.first(), None);
    });
    for what in ["rows", "gaps", "addresses with a complex rule"] {
        assert!(tally.counts[what] > 1000, "{what}");
    }
}

#[test]
fn this_program_gives_gimlis_registers() {
    let mut tally = Tally::default();
    tally.compare(&std::fs::read(std::env::current_exe().unwrap()).unwrap());
    assert_eq!(tally.differences.first(), None);
    assert!(tally.counts["rows"] > 1000);
}

#[test]
fn damaged_files_keep_the_promises() {
    for_seeds(1500, |rng| {
        let mut bytes = random_file(rng);
        for _ in 0..rng.usize(..20) {
            let at = rng.usize(..bytes.len());
            bytes[at] = [0, 0xff, 0x80, rng.u8(..)][rng.usize(..4)];
        }
        if rng.u8(..8) == 0 {
            bytes.truncate(rng.usize(..bytes.len()));
        }
        check_all(&bytes);
    });
}

#[test]
fn no_table_is_not_a_bad_table() {
    let good = with_instructions(&[]);
    let [table, _] = find(&good).extents().unwrap();
    let header = table.start as usize - 12;
    let changed = |at: usize, byte| {
        let mut bytes = good.clone();
        bytes[at] = byte;
        find(&bytes)
    };
    let (magic, class, machine, third_segment) = (0, 4, 18, 64 + 2 * 56);
    for at in [magic, class, machine] {
        assert_eq!(changed(at, 1), Tables::NotElf);
    }
    assert!(!find(&good).needs_index());
    assert!(changed(third_segment, 1).needs_index());
    assert!(changed(header + 3, 0xff).needs_index());
    assert_eq!(changed(header, 2), Tables::Invalid(CfiError::Unsupported));
    assert_eq!(changed(header + 8, 2), Tables::Invalid(CfiError::Malformed));
    assert_eq!(
        find(&good[..header + 4]),
        Tables::Invalid(CfiError::Malformed)
    );
}

#[test]
fn bad_instructions_are_errors() {
    assert_eq!(rule_of(&[0x0b]), Rule::Invalid(CfiError::Malformed));
    assert_eq!(rule_of(&[0x0f, 0x7f]), Rule::Invalid(CfiError::Malformed));
    assert_eq!(rule_of(&[0x1d, 0, 0]), Rule::Invalid(CfiError::Unsupported));
    let huge_frame = [vec![0x0e], uleb(1 << 31)].concat();
    assert_eq!(rule_of(&huge_frame), Rule::Invalid(CfiError::Unsupported));
}

#[test]
fn common_shapes_need_no_whole_row() {
    for instructions in [
        // The PLT, OpenSSL, a frame that gcc has realigned, and vfork().
        &b"\x0f\x0b\x77\x08\x80\0\x3f\x1a\x3b\x2a\x33\x24\x22"[..],
        b"\x0f\x06\x77\x98\x01\x06\x23\x08\x83\x02\x86\x03",
        b"\x10\x06\x02\x76\0\x0f\x03\x76\x78\x06\x10\x03\x02\x76\x70",
        b"\x0e\0\x09\x10\x05",
    ] {
        assert!(matches!(rule_of(instructions), Rule::Compact(_)));
    }
}

#[test]
fn a_register_after_an_expression_keeps_the_old_offset() {
    assert_eq!(
        rule_of(b"\x0e\x38\x0f\x03\x77\x08\x06\x0d\x07"),
        rule_of(b"\x0e\x38")
    );
}

#[test]
fn only_the_frames_budget_makes_a_rule_invalid() {
    let nested = [0x0a; 400];
    let endless = [0; Budget::PER_FRAME as usize];
    assert_eq!(rule_of(&nested), Rule::Invalid(CfiError::OverBudget));
    assert_eq!(rule_of(&endless), Rule::Invalid(CfiError::OverBudget));

    let bytes = with_instructions(&endless[..endless.len() * 3 / 4]);
    let budget = &mut Budget::for_stack();
    assert_eq!(lookup(&bytes, CODE, budget), Ok(rule_of(&[])));
    let again = lookup(&bytes, CODE, budget);
    assert_eq!(again, Err(TableError::Step(StepError::OverBudget)));
}

#[test]
fn the_search_is_short_however_uneven_the_functions() {
    for_seeds(8, |rng| {
        let (count, giant) = (5000, rng.usize(..5000));
        let function = |index| Function {
            size: if index == giant {
                1 << 22
            } else {
                rng.u32(1..9)
            },
            instructions: [vec![0x0e], uleb(8 + index as u64)].concat(),
            ..Function::default()
        };
        let functions: Vec<_> = (0..count).map(function).collect();
        let bytes = file_of::<X86_64>(&functions);
        let (mut tables, mut offset) = (find(&bytes), CODE);
        for function in &functions {
            let mut file = File::new(&bytes);
            let rule = reader(&mut tables, &mut file, &mut Budget::for_stack()).lookup(offset);
            let offsets = offset..offset + u64::from(function.size);
            assert_eq!(rule, Ok((rule_of(&function.instructions), offsets)));
            assert!(file.reads <= 36, "{} reads", file.reads);
            offset += u64::from(function.size);
        }
    });
}

/// Turns the program header of `.eh_frame_hdr` into one of no type, as with `gcc -static`.
fn without_search_table(bytes: &[u8]) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    bytes[64 + 2 * 56..][..4].fill(0);
    bytes
}

fn build_index(bytes: &[u8]) -> (u64, Vec<IndexEntry>) {
    let file = &mut File::new(bytes);
    let section = EhFrameSection::find::<X86_64, _>(file, u64::MAX).unwrap();
    let mut entries = Vec::new();
    let add = |entry| entries.push(entry);
    section.scan::<X86_64, _>(file, 1 << 20, add).unwrap();
    (section.address(), entries)
}

fn random_functions(rng: &mut fastrand::Rng) -> Vec<Function> {
    let count = rng.usize(1..60);
    let function = |index| Function {
        gap: rng.u32(..3),
        size: rng.u32(1..20),
        cie: rng.usize(..4),
        instructions: [vec![0x0e], uleb(8 + 8 * index as u64)].concat(),
    };
    (0..count).map(function).collect()
}

#[test]
fn an_index_gives_the_rules_of_the_linkers_table() {
    for_seeds(100, |rng| {
        let functions = random_functions(rng);
        let linked = file_of::<X86_64>(&functions);
        let bare = without_search_table(&linked);
        let (base, mut entries) = build_index(&bare);
        assert_eq!(entries.len(), functions.len());
        rng.shuffle(&mut entries);
        index::sort(&mut entries, || {});

        let (mut tables, entries) = (find(&bare), &entries[..]);
        assert!(tables.needs_index());
        let size: u32 = functions.iter().map(|it| it.gap + it.size).sum();
        for offset in CODE..CODE + u64::from(size) {
            let (file, budget) = (&mut File::new(&bare), &mut Budget::for_stack());
            let mut reader = reader(&mut tables, file, budget);
            reader.index = Index { base, entries };
            let found = reader.lookup(offset);
            assert_eq!(found.map(|it| it.0), lookup(&linked, offset, budget));
        }
    });
}

#[test]
fn only_a_function_that_follows_no_call_starts_a_fiber() {
    let function = Function {
        size: 16,
        ..Function::default()
    };
    let starts_fiber = |before: &[u8], after: &[u8], offset| {
        let mut bytes = file_of::<X86_64>(&[function.clone(), function.clone()]);
        let code = [before, after].concat();
        bytes[CODE as usize + 16 - before.len()..][..code.len()].copy_from_slice(&code);
        let (file, budget) = (&mut File::new(&bytes), &mut Budget::for_stack());
        reader(&mut find(&bytes), file, budget).starts_fiber::<X86_64>(CODE + offset)
    };
    let (ret, call, sigreturn) = (b"\xc3", b"\xe8\0\0\0\0", b"\x48\xc7\xc0\x0f\0\0\0\x0f\x05");
    assert_eq!(starts_fiber(ret, b"", 16), Ok(true));
    assert_eq!(starts_fiber(ret, b"", 17), Ok(false));
    assert_eq!(starts_fiber(call, b"", 16), Ok(false));
    assert_eq!(starts_fiber(ret, sigreturn, 16), Ok(false));
}
