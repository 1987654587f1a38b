// SPDX-License-Identifier: GPL-2.0

//! Steps from both ends of every row of a file, and compares the caller's registers with gimli's.
//!
//! gimli gets its FDEs from the section, not from the search table or the program headers.

use super::oracle::{Bytes, Oracle, Unlimited};
use super::world::{self, register, register_count, registers_with, word_at, File, SP};
use crate::unwinder::arch::arm64::Arm64;
use crate::unwinder::arch::x86_64::X86_64;
use crate::unwinder::budget::Budget;
use crate::unwinder::cfi::rule::Rule;
use crate::unwinder::cfi::tables::Tables;
use crate::unwinder::code::instruction::InstructionSet;
use crate::unwinder::error::{StepError, TableError};
use crate::unwinder::step::registers::Registers;
use crate::unwinder::step::Step;
use gimli::{BaseAddresses, CallFrameInstruction, CfaRule, CieOrFde, EhFrame, Register};
use gimli::{FrameDescriptionEntry, RegisterRule, UnwindContext, UnwindSection};
use object::read::elf::{ElfFile64, ProgramHeader};
use object::{elf, Architecture, LittleEndian, Object, ObjectKind, ObjectSection};
use std::{collections::BTreeMap, ops::Range};

type Elf<'a> = ElfFile64<'a, LittleEndian>;

/// The share of the budget that no real row may exceed.
pub const FRAME_BUDGET: u32 = Budget::PER_FRAME;

#[derive(Default)]
pub struct Tally {
    pub counts: BTreeMap<&'static str, u64>,
    pub differences: Vec<String>,
    /// The most that a lookup took from the budget.
    pub most_work: u32,
}

impl Tally {
    fn count(&mut self, what: &'static str) {
        *self.counts.entry(what).or_default() += 1;
    }

    /// Adds a file. Anything but a program or library for x86-64 or arm64 is ignored.
    pub fn compare(&mut self, bytes: &[u8]) {
        let Ok(elf) = Elf::parse(bytes) else { return };
        match (elf.kind(), elf.architecture()) {
            (ObjectKind::Relocatable | ObjectKind::Core, _) => {}
            (_, Architecture::X86_64) => self.compare_as::<X86_64>(&elf, "files for x86-64"),
            (_, Architecture::Aarch64) => self.compare_as::<Arm64>(&elf, "files for arm64"),
            _ => {}
        }
    }

    fn compare_as<A: InstructionSet>(&mut self, elf: &Elf<'_>, kind: &'static str) {
        let tables = Tables::find::<A, _>(&mut File::new(elf.data()), &mut Budget::for_stack());
        let content = |name| {
            let section = elf.section_by_name(name)?;
            Some((section.address(), section.data().ok()?)).filter(|(_, data)| !data.is_empty())
        };
        let (Some(_), Some((address, data))) = (content(".eh_frame_hdr"), content(".eh_frame"))
        else {
            return self.count("files without the sections");
        };
        self.count(kind);
        let mut section = EhFrame::new(data, gimli::LittleEndian);
        if A::HAS_LINK_REGISTER {
            section.set_vendor(gimli::Vendor::AArch64);
        }
        let mut comparison = Comparison {
            tally: self,
            elf,
            section: &section,
            bases: BaseAddresses::default().set_eh_frame(address),
            tables: tables.unwrap(),
        };
        if let Err(error) = comparison.all_fdes::<A>() {
            self.differences.push(format!("gimli: {error}"));
        }
    }
}

struct Comparison<'a> {
    tally: &'a mut Tally,
    elf: &'a Elf<'a>,
    section: &'a EhFrame<Bytes<'a>>,
    bases: BaseAddresses,
    tables: Tables,
}

/// What gimli's rows leave out.
struct Function {
    return_column: Register,
    is_signal_frame: bool,
    /// The registers that some instruction makes undefined.
    undefined: Vec<Register>,
}

impl<'a> Comparison<'a> {
    fn all_fdes<A: InstructionSet>(&mut self) -> gimli::Result<()> {
        let bases = self.bases.clone();
        let mut entries = self.section.entries(&bases);
        let mut fdes = Vec::new();
        while let Some(entry) = entries.next()? {
            if let CieOrFde::Fde(partial) = entry {
                fdes.push(partial.parse(EhFrame::cie_from_offset)?);
            }
        }
        fdes.retain(|fde| fde.len() != 0 && self.offset_of(fde.initial_address()).is_some());
        fdes.sort_by_key(|fde| fde.initial_address());

        let mut context = UnwindContext::new_in();
        for (index, fde) in fdes.iter().enumerate() {
            let next = fdes.get(index + 1).map(|next| next.initial_address());
            let end = fde.end_address();
            let shares_start = index > 0 && fdes[index - 1].end_address() > fde.initial_address();
            if shares_start || next.is_some_and(|next| next < end) {
                self.tally.count("FDEs that overlap another");
                continue;
            }
            match self.all_rows::<A>(fde, &mut context) {
                // gimli stops at a register or an offset after an expression. libgcc goes on.
                Err(gimli::Error::CfiInstructionInInvalidContext) => {
                    self.tally.count("FDEs that gimli does not finish")
                }
                result => result?,
            }
            if let Some(offset) = self.offset_of(end).filter(|_| next != Some(end)) {
                self.tally.count("gaps");
                if !matches!(self.rule::<A>(offset).0, Rule::NoFde | Rule::Startup) {
                    let difference = format!("{end:#x}: a rule in a gap");
                    self.tally.differences.push(difference);
                }
            }
        }
        Ok(())
    }

    fn all_rows<A: InstructionSet>(
        &mut self,
        fde: &FrameDescriptionEntry<Bytes<'a>>,
        context: &mut UnwindContext<usize, Unlimited>,
    ) -> gimli::Result<()> {
        let (section, bases) = (self.section, self.bases.clone());
        let mut function = Function {
            return_column: fde.cie().return_address_register(),
            is_signal_frame: fde.is_signal_trampoline(),
            undefined: Vec::new(),
        };
        let cie = fde.cie().instructions(section, &bases);
        for mut instructions in [cie, fde.instructions(section, &bases)] {
            while let Some(instruction) = instructions.next()? {
                if let CallFrameInstruction::Undefined { register } = instruction {
                    function.undefined.push(register);
                }
            }
        }
        let mut rows = fde.rows(section, &bases, context)?;
        while let Some(row) = rows.next_row()? {
            let (start, end) = (
                row.start_address(),
                row.end_address().min(fde.end_address()),
            );
            if start >= end {
                continue;
            }
            self.tally.count("rows");
            // A PLT's expression depends on the address.
            let stride = match row.cfa() {
                CfaRule::Expression(_) => 1,
                _ => (end - 1 - start).max(1),
            };
            let oracle = |address| Oracle {
                section,
                row,
                address,
            };
            for address in (start..end).step_by(stride as usize) {
                if let Err(what) = self.step::<A>(&oracle(address), &function) {
                    let difference = format!("{address:#x}: {what}");
                    self.tally.differences.push(difference);
                }
            }
        }
        Ok(())
    }

    fn offset_of(&self, address: u64) -> Option<u64> {
        let order = LittleEndian;
        self.elf.elf_program_headers().iter().find_map(|header| {
            let within = address.checked_sub(header.p_vaddr(order))?;
            let is_code = header.p_type(order) == elf::PT_LOAD && header.p_flags(order) & 1 != 0;
            (is_code && within < header.p_filesz(order)).then(|| header.p_offset(order) + within)
        })
    }

    fn rule<A: InstructionSet>(&mut self, offset: u64) -> (Rule<A>, Range<u64>) {
        let (mut file, mut budget) = (File::new(self.elf.data()), Budget::for_stack());
        let rule = world::reader(&mut self.tables, &mut file, &mut budget).lookup(offset);
        self.tally.most_work = self.tally.most_work.max(Budget::PER_STACK - budget.0);
        rule.unwrap()
    }

    fn step<A: InstructionSet>(
        &mut self,
        oracle: &Oracle<'_>,
        function: &Function,
    ) -> Result<(), String> {
        let offset = self.offset_of(oracle.address).ok_or("not in the code")?;
        let (rule, offsets) = self.rule::<A>(offset);
        let address_of = |other: u64| oracle.address.wrapping_add(other).wrapping_sub(offset);
        let in_row = |other| oracle.row.contains(address_of(other));
        if !offsets.contains(&offset) || !in_row(offsets.start) || !in_row(offsets.end - 1) {
            return Err(format!("the rule is said to hold at {offsets:x?}"));
        }
        if matches!(oracle.row.cfa(), CfaRule::Expression(_)) && self.rule(offsets.start).0 != rule
        {
            return Err("the rule is folded for one address, and said to hold at others".into());
        }
        let memory = &mut |address| Some(word_at(address));
        let mut registers = registers_with::<A>(oracle.address, register::<A>);
        let outcome = match rule {
            Rule::NoFde | Rule::Startup => return Err("no FDE".into()),
            Rule::Complex => {
                self.tally.count("addresses with a complex rule");
                let (file, budget) = (&mut File::new(self.elf.data()), &mut Budget::for_stack());
                let reader = &mut world::reader(&mut self.tables, file, budget);
                world::step(&mut registers, reader, offset, memory)
            }
            _ => world::step_by(&mut registers, &rule, &mut Budget(0), memory)
                .map_err(TableError::Step),
        };

        let mut fast = registers_with::<A>(oracle.address, register::<A>);
        if fast.step_fast(&rule, memory).is_some() {
            self.tally.count("addresses with a fast step");
            let mut essence = |of: &Registers<A>| (of.pc, of.sp(), of.value(A::FP, memory));
            if essence(&fast) != essence(&registers) {
                return Err("the fast step differs".into());
            }
        }

        let has_no_rule = |number| oracle.row.register(number) == RegisterRule::Undefined;
        let may_be_undefined = |number| has_no_rule(number) && function.undefined.contains(&number);
        let cfa = oracle.cfa::<A>();
        let in_caller = |number| oracle.in_caller::<A>(number, cfa?);
        let (pc, sp) = (function.return_column, Register(A::SP.into()));
        let mut target = in_caller(pc).zip(in_caller(sp));
        let mut is_below_sp = matches!(oracle.row.register(pc), RegisterRule::Offset(..0));
        let mut frame_end = cfa;
        // The frame of glibc's lazy resolver ends two words above its CFA.
        let is_resolver =
            A::HAS_LINK_REGISTER && oracle.row.register(pc) == RegisterRule::Offset(8);
        if is_resolver && matches!(rule, Rule::Compact(it) if it.return_slot == -1) {
            target = target.map(|(pc, sp)| (pc, sp.wrapping_add(16)));
            (frame_end, is_below_sp) = (cfa.map(|cfa| cfa.wrapping_add(16)), true);
        }
        // Where the frame is gone but its row still names slots, the link register is restored.
        let is_frame_gone = A::HAS_LINK_REGISTER && frame_end == Some(SP) && is_below_sp;
        if is_frame_gone && matches!(rule, Rule::Compact(_)) {
            self.tally.count("addresses after the frame was popped");
            let expected = (Ok(Step::Caller), register::<A>(A::RETURN_COLUMN), SP);
            if (outcome, registers.pc, registers.sp()) == expected {
                return Ok(());
            }
            return Err(format!("{outcome:?} by {rule:?}, not to the link register"));
        }
        match (outcome, target) {
            (Ok(Step::Outermost), _) if may_be_undefined(pc) => return Ok(()),
            (Ok(Step::Outermost), Some((0, _))) => return Ok(()),
            (Ok(Step::Caller), Some(target)) if target == (registers.pc, registers.sp()) => {}
            (Err(TableError::Step(StepError::UnknownRegister)), None) => {
                self.tally.count("addresses that need an unknown register");
                return Ok(());
            }
            (Err(TableError::Step(StepError::NoProgress)), Some((_, sp))) if sp <= SP => {
                self.tally.count("addresses whose CFA is not above sp");
                return Ok(());
            }
            _ => return Err(format!("{outcome:?} by {rule:?}, not {target:x?}")),
        }
        if (registers.lookup_address() == registers.pc) != function.is_signal_frame {
            return Err("the wrong kind of pc".into());
        }
        let holds_pc =
            |number| number == pc || oracle.row.register(pc) == RegisterRule::Register(number);
        // With a frame pointer outside the frame, the unwinder takes gcc's columns to be stale.
        let is_popped = |column| {
            matches!(oracle.row.register(column), RegisterRule::Expression(_))
                && matches!(rule, Rule::Compact(_))
                && !(SP..registers.sp()).contains(&register::<A>(A::FP))
        };
        for number in 0..register_count::<A>() {
            let column = Register(number.into());
            let is_optional =
                !A::CALLEE_SAVED.contains(&number) && !matches!(rule, Rule::Complex | Rule::Signal);
            match (registers.value(number, memory).ok(), in_caller(column)) {
                (got, want) if got == want => {}
                (None, _) if is_optional || may_be_undefined(column) || holds_pc(column) => {}
                (got, _) if is_popped(column) && got == Some(register::<A>(number)) => {}
                // The next step refuses the link register of a frame that made a call.
                _ if column == pc || (column == sp && is_resolver) => {}
                (got, want) => return Err(format!("register {number}: {got:x?}, not {want:x?}")),
            }
        }
        Ok(())
    }
}
