// SPDX-License-Identifier: GPL-2.0

use super::for_seeds;
use crate::checked_source::{parse, parse_with, Outcome};
use crate::content::elf::Source;
use crate::generate::{random_bytes, random_id, Area, Elf, Note};
use crate::notes::{NoIdReason, NoteError, READS_PER_FILE};
use crate::promises::{check_all, is_in};
use fastrand::Rng;

const ID: &[u8] = b"an ID of twenty byte";

fn answer((outcome, _reads): (Outcome, u32)) -> Result<Vec<u8>, NoIdReason> {
    match outcome {
        Ok(found) => Ok(found.id.bytes().into()),
        Err(NoteError::Content(reason)) => Err(reason),
        Err(NoteError::Read(())) => panic!("no read failed"),
    }
}

fn id_in(elf: &Elf) -> Result<Vec<u8>, NoIdReason> {
    answer(parse(&elf.bytes()))
}

fn with_segments(segments: Vec<Area>) -> Elf {
    Elf {
        is_64_bit: true,
        segments,
        ..Elf::default()
    }
}

fn id_area(id: &[u8]) -> Area {
    Area::of(vec![Note::build_id(id)])
}

/// Overwrites a few fields with values that tend to matter, and sometimes cuts the file short.
fn mutate(rng: &mut Rng, file: &mut Vec<u8>) {
    for _ in 0..rng.usize(1..6) {
        let values = [
            rng.u64(..24),
            rng.u64(..file.len() as u64),
            file.len() as u64 - rng.u64(..20),
            u64::from(u32::MAX) - rng.u64(..20),
            u64::MAX - rng.u64(..70),
            rng.u64(..),
        ];
        let value = values[rng.usize(..values.len())].to_le_bytes();
        let width = 1 << rng.u8(..4);
        let limit = if rng.u8(..4) == 0 { 64 } else { file.len() };
        let at = rng.usize(..limit / width) * width;
        file[at..at + width].copy_from_slice(&value[..width]);
    }
    if rng.u8(..8) == 0 {
        file.truncate(rng.usize(..file.len()));
    }
}

#[test]
fn valid_files_yield_their_id() {
    for_seeds(10_000, |rng| {
        let id = random_id(rng);
        let elf = Elf::with_id(rng, &id);
        assert_eq!(id_in(&elf), Ok(id), "{elf:?}");
        check_all(&elf.bytes());
    });
}

#[test]
fn decoys_are_not_ids() {
    for_seeds(5000, |rng| {
        assert_eq!(id_in(&Elf::without_id(rng)), Err(NoIdReason::NoId));
    });
}

#[test]
fn long_ids_are_refused_not_shortened() {
    for_seeds(2000, |rng| {
        let len = rng.usize(21..300);
        let id = random_bytes(rng, len);
        assert_eq!(id_in(&Elf::with_id(rng, &id)), Err(NoIdReason::IdTooLong));
    });
}

#[test]
fn far_offsets_are_not_narrowed() {
    for_seeds(2000, |rng| {
        let mut elf = Elf::with_id(rng, ID);
        elf.hole = 1 << if elf.is_64_bit { rng.u8(31..63) } else { 31 };
        let file = elf.bytes();
        let result = parse_with(file.len() as u64 + elf.hole, |_, offset, buf| {
            assert!(offset == 0 || offset >= elf.hole + Elf::HOLE_START as u64);
            (&file[..]).read(offset.saturating_sub(elf.hole), buf)
        });
        assert_eq!(answer(result), Ok(ID.into()));
    });
}

#[test]
fn notes_packed_to_4_are_found_in_a_segment_that_claims_8() {
    for_seeds(5000, |rng| {
        let area = Area {
            declared_align: 8,
            packed_to: 4,
            ..Area::with_id(rng, ID)
        };
        assert_eq!(id_in(&with_segments(vec![area])), Ok(ID.into()));
    });
}

#[test]
fn the_first_id_wins_and_segments_come_before_sections() {
    let two = Area::of(vec![Note::build_id(ID), Note::build_id(b"second")]);
    let elf = Elf {
        sections: vec![id_area(b"section")],
        ..with_segments(vec![two, id_area(b"third")])
    };
    assert_eq!(id_in(&elf), Ok(ID.into()));
}

#[test]
fn the_budget_is_exact() {
    let filler = Note {
        kind: 1,
        ..Note::build_id(b"four")
    };
    // The file header, the program header's type, the rest of it and the ID take a read each.
    let most = READS_PER_FILE as usize - 4;
    for (fillers, want) in [
        (most, Ok(ID.into())),
        (most + 1, Err(NoIdReason::OverBudget)),
    ] {
        let mut notes = vec![filler.clone(); fillers];
        notes.push(Note::build_id(ID));
        assert_eq!(id_in(&with_segments(vec![Area::of(notes)])), want);
    }
    let empty = vec![Area::of(Vec::new()); 65_535];
    assert_eq!(id_in(&with_segments(empty)), Err(NoIdReason::OverBudget));
}

#[test]
fn each_fault_has_its_reason() {
    let file = with_segments(vec![id_area(ID)]).bytes();
    let (note, segment) = (Elf::HOLE_START, file.len() - 56);
    let cases: [(&str, usize, &[u8], NoIdReason); 13] = [
        ("magic", 3, b"G", NoIdReason::NotElf),
        ("class", 4, &[3], NoIdReason::NotElf),
        ("byte order", 5, &[3 - file[5]], NoIdReason::NotElf),
        ("ET_REL", 16, &1u16.to_ne_bytes(), NoIdReason::NotElf),
        ("ET_CORE", 16, &4u16.to_ne_bytes(), NoIdReason::NotElf),
        ("e_phoff", 32, &[0xff; 8], NoIdReason::Malformed),
        (
            "e_phentsize",
            54,
            &64u16.to_ne_bytes(),
            NoIdReason::Malformed,
        ),
        ("e_phnum", 56, &2u16.to_ne_bytes(), NoIdReason::Truncated),
        ("p_offset", segment + 8, &[0x7f; 8], NoIdReason::Truncated),
        ("p_filesz", segment + 32, &[0xff; 8], NoIdReason::Malformed),
        (
            "short area",
            segment + 32,
            &35u64.to_ne_bytes(),
            NoIdReason::Malformed,
        ),
        ("n_namesz", note, &[0xff; 4], NoIdReason::Malformed),
        ("n_descsz", note + 4, &[0xff; 4], NoIdReason::Malformed),
    ];
    for (what, at, bytes, reason) in cases {
        let mut broken = file.clone();
        broken[at..at + bytes.len()].copy_from_slice(bytes);
        assert_eq!(answer(parse(&broken)), Err(reason), "{what}");
    }
}

#[test]
fn a_bad_segment_does_not_hide_a_later_id() {
    let mut file = with_segments(vec![id_area(b"first"), id_area(ID)]).bytes();
    file[Elf::HOLE_START..][..4].fill(0xff);
    assert_eq!(answer(parse(&file)), Ok(ID.into()));
}

#[test]
fn a_cut_file_yields_its_id_or_says_that_it_is_cut() {
    for_seeds(200, |rng| {
        let file = Elf::with_id(rng, ID).bytes();
        for len in 0..file.len() {
            match answer(parse(&file[..len])) {
                Ok(id) => assert_eq!(id, ID),
                Err(NoIdReason::NotElf) => assert!(len < 64),
                Err(reason) => assert_eq!(reason, NoIdReason::Truncated),
            }
        }
    });
}

#[test]
fn mutated_files_keep_every_promise() {
    for_seeds(3000, |rng| {
        let id = random_id(rng);
        let file = Elf::with_id(rng, &id).bytes();
        for _ in 0..50 {
            let mut mutant = file.clone();
            mutate(rng, &mut mutant);
            check_all(&mutant);
        }
    });
}

#[test]
fn a_file_replaced_between_reads_never_yields_a_mixed_id() {
    for_seeds(5000, |rng| {
        let layout = rng.fork();
        let mut versions = [random_id(rng), random_id(rng)]
            .map(|id| Elf::with_id(&mut layout.clone(), &id).bytes());
        let size = versions[0].len().max(versions[1].len());
        versions.iter_mut().for_each(|file| file.resize(size, 0));
        let (outcome, _) = parse_with(size as u64, |_, offset, buf| {
            (&versions[rng.usize(..2)][..]).read(offset, buf)
        });
        if let Ok(found) = outcome {
            assert!(versions.iter().any(|file| is_in(file, &found)));
        }
    });
}
