// SPDX-License-Identifier: GPL-2.0

//! Analyzes a file's code as if it had no FDEs, and compares each result with the FDE.
//!
//! There is no stack here, so a wrong result counts even if a step would refute it.

use super::oracle::{Row, Unlimited};
use crate::unwinder::arch::arm64::Arm64;
use crate::unwinder::arch::x86_64::X86_64;
use crate::unwinder::budget::Budget;
use crate::unwinder::code::analyze;
use crate::unwinder::code::instruction::{Effect, InstructionSet};
use crate::unwinder::code::reader::CodeReader;
use crate::unwinder::code::rule::{
    BaseRegister, CodeRule, Fallback, FrameKind, FrameLayout, Location,
};
use gimli::{BaseAddresses, CfaRule, CieOrFde, EhFrame, Register, RegisterRule};
use gimli::{UnwindContext, UnwindSection};
use object::read::elf::ElfFile64;
use object::{Architecture, LittleEndian, Object, ObjectKind, ObjectSection};

type Elf<'a> = ElfFile64<'a, LittleEndian>;

/// Of the instructions that follow no call, one in this many is analyzed.
const STRIDE: u32 = 17;

#[derive(Clone, Copy, PartialEq)]
enum Verdict {
    Right,
    Unknown,
    Wrong,
}

#[derive(Default)]
pub struct Score {
    pub right: u64,
    pub unknown: u64,
    pub wrong: u64,
    /// What the analyses took from their budgets.
    pub work: u64,
}

impl Score {
    pub fn total(&self) -> u64 {
        self.right + self.unknown + self.wrong
    }
}

#[derive(Default)]
pub struct Scores {
    pub return_addresses: Score,
    pub instructions: Score,
}

#[derive(Default)]
pub struct Accuracy {
    pub x86_64: Scores,
    pub arm64: Scores,
    /// Says where each result that is not right was.
    pub is_verbose: bool,
}

impl Accuracy {
    /// Adds a file. Anything but a program or library for x86-64 or arm64 is ignored.
    pub fn add(&mut self, bytes: &[u8]) -> gimli::Result<()> {
        let Ok(elf) = Elf::parse(bytes) else {
            return Ok(());
        };
        match (elf.kind(), elf.architecture()) {
            (ObjectKind::Relocatable | ObjectKind::Core, _) => Ok(()),
            (_, Architecture::X86_64) => self.x86_64.add::<X86_64>(&elf, self.is_verbose),
            (_, Architecture::Aarch64) => self.arm64.add::<Arm64>(&elf, self.is_verbose),
            _ => Ok(()),
        }
    }
}

impl Scores {
    fn add<A: InstructionSet>(&mut self, elf: &Elf<'_>, is_verbose: bool) -> gimli::Result<()> {
        let [Some(frames), Some(text)] = [".eh_frame", ".text"].map(|n| elf.section_by_name(n))
        else {
            return Ok(());
        };
        let (Ok(data), Some((offset, size))) = (frames.data(), text.file_range()) else {
            return Ok(());
        };
        let code = &mut |address: u64| {
            let at = address.wrapping_sub(text.address()).wrapping_add(offset);
            let word = elf.data().get(at as usize..)?.first_chunk()?;
            Some(u64::from_le_bytes(*word))
        };
        let mut section = EhFrame::new(data, gimli::LittleEndian);
        if A::HAS_LINK_REGISTER {
            section.set_vendor(gimli::Vendor::AArch64);
        }
        let bases = BaseAddresses::default().set_eh_frame(frames.address());
        let mut context = UnwindContext::<usize, Unlimited>::new_in();
        let mut entries = section.entries(&bases);
        let mut count = 0;
        while let Some(entry) = entries.next()? {
            let CieOrFde::Fde(partial) = entry else {
                continue;
            };
            let fde = partial.parse(EhFrame::cie_from_offset)?;
            let mut address = fde.initial_address();
            if address.wrapping_sub(text.address()) >= size || fde.is_signal_trampoline() {
                continue;
            }
            let mut rows = fde.rows(&section, &bases, &mut context)?;
            while let Ok(Some(row)) = rows.next_row() {
                while row.contains(address) {
                    let Some(instruction) = A::decode(address, &mut CodeReader::new(code)) else {
                        break;
                    };
                    let next = address + u64::from(instruction.length);
                    count += 1;
                    let (pc, score) = if instruction.effect == Effect::Call {
                        (next, &mut self.return_addresses)
                    } else if count % STRIDE == 0 && instruction.effect != Effect::Padding {
                        (address, &mut self.instructions)
                    } else {
                        address = next;
                        continue;
                    };
                    let (is_return, mut budget) = (pc == next, Budget::for_stack());
                    let rule = analyze::<A>(pc, is_return, code, &mut budget).unwrap();
                    score.work += u64::from(Budget::PER_STACK - budget.0);
                    let verdict = judge::<A>(&rule, row, is_return);
                    let (name, counter) = match verdict {
                        Verdict::Right => ("right", &mut score.right),
                        Verdict::Unknown => ("unknown", &mut score.unknown),
                        Verdict::Wrong => ("wrong", &mut score.wrong),
                    };
                    *counter += 1;
                    if is_verbose && verdict != Verdict::Right {
                        println!("# {name} {pc:#x} {is_return} {:?} {rule:?}", row.cfa());
                    }
                    address = next;
                }
            }
        }
        Ok(())
    }
}

fn judge<A: InstructionSet>(rule: &CodeRule, row: &Row, is_return_address: bool) -> Verdict {
    let from_sp = match *row.cfa() {
        CfaRule::RegisterAndOffset { register, offset } if register.0 == A::SP.into() => {
            Some(offset)
        }
        _ => None,
    };
    // On arm64, the CFA stays with sp in a function that has a frame record.
    let has_record = from_sp.is_none()
        || A::HAS_LINK_REGISTER && slot_of(row, A::FP).is_some_and(|slot| slot < 0);
    let is_first = !A::HAS_LINK_REGISTER && slot_of(row, A::RETURN_COLUMN).is_none();
    let is_right = match (rule.frame, from_sp) {
        _ if rule.record_end.is_some() && has_record => true,
        _ if rule.fallback == Some(Fallback::Startup) && is_first => true,
        (FrameKind::Unknown, Some(cfa))
            if rule.fallback == Some(Fallback::Frameless)
                && agrees::<A>(&FrameLayout::frameless::<A>(), row, cfa, is_return_address) =>
        {
            true
        }
        (FrameKind::Unknown, _) if rule.fallback == Some(Fallback::UsesFp) && has_record => true,
        (FrameKind::Unknown, _) => return Verdict::Unknown,
        (FrameKind::Signal, _) => false,
        (FrameKind::Outermost, _) => is_first,
        (FrameKind::FramePointer, _) => has_record,
        (FrameKind::Layout(layout), _) if layout.base == BaseRegister::Fp => has_record,
        (FrameKind::Layout(layout), Some(cfa)) => agrees::<A>(&layout, row, cfa, is_return_address),
        // The FDE does not give the size of the frame.
        (FrameKind::Layout(layout), None) => layout.has_record(),
    };
    if is_right {
        Verdict::Right
    } else {
        Verdict::Wrong
    }
}

/// In bytes from the CFA.
fn slot_of(row: &Row, register: u8) -> Option<i64> {
    match row.register(Register(register.into())) {
        RegisterRule::Offset(offset) => Some(offset),
        _ => None,
    }
}

fn agrees<A: InstructionSet>(
    layout: &FrameLayout,
    row: &Row,
    cfa: i64,
    is_return_address: bool,
) -> bool {
    // In a prologue or an epilogue, a register can have the value that its slot has.
    let is_at = |location, register| match (location, slot_of(row, register)) {
        (Location::Slot(words), Some(offset)) => 8 * i64::from(words) == cfa + offset,
        (Location::Register(_), slot) => slot.is_none() || !is_return_address,
        (Location::Slot(_), None) => !is_return_address,
        (Location::Lost, _) => true,
    };
    (layout.base == BaseRegister::SpInPrologue || 8 * i64::from(layout.cfa) == cfa)
        && is_at(layout.return_address, A::RETURN_COLUMN)
        && is_at(layout.fp, A::FP)
}
