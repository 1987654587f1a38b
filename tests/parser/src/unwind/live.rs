// SPDX-License-Identifier: GPL-2.0

//! Walks the stack of a stopped x86-64 process as the kernel does once its caches are warm.

use super::world::{self, code_rule, registers_with};
use crate::unwinder::arch::x86_64::X86_64;
use crate::unwinder::budget::Budget;
use crate::unwinder::cfi::rule::Rule;
use crate::unwinder::cfi::tables::Tables;
use crate::unwinder::code::rule::Fallback;
use crate::unwinder::step::registers::Registers;
use crate::unwinder::step::{Memory, Method, Step};
use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

const PAGE_SIZE: u64 = 4096;
const FRAMES_MAX: usize = 512;

/// In DWARF's order, and then the pc.
pub type Values = [u64; 17];

pub struct Frame {
    pub pc: u64,
    /// Callers may be missing between the frame before and this one.
    pub is_guess: bool,
    /// The frame before has no FDE.
    pub lacks_fde: bool,
    /// The rule for the step from this frame, if it has no FDE.
    pub rule: String,
}

pub struct Stack {
    pub frames: Vec<Frame>,
    pub reaches_start: bool,
}

struct Mapping {
    addresses: Range<u64>,
    offset: u64,
    path: String,
}

pub struct Process {
    pid: i32,
    memory: File,
    pages: HashMap<u64, Option<Vec<u8>>>,
    /// The executable ones.
    mappings: Vec<Mapping>,
}

/// The content of each file, by its path.
#[derive(Default)]
pub struct Files(HashMap<String, Vec<u8>>);

impl Process {
    /// Each page is read once, so the result is for one stop.
    pub fn open(pid: i32) -> io::Result<Self> {
        let parse = |line: &str| {
            let fields: Vec<_> = line.split_whitespace().collect();
            let hex = |text| u64::from_str_radix(text, 16).ok();
            let (start, end) = fields[0].split_once('-')?;
            fields[1].contains('x').then_some(Mapping {
                addresses: hex(start)?..hex(end)?,
                offset: hex(fields[2])?,
                path: fields[5..].join(" "),
            })
        };
        let maps = fs::read_to_string(format!("/proc/{pid}/maps"))?;
        Ok(Self {
            pid,
            memory: File::open(format!("/proc/{pid}/mem"))?,
            pages: HashMap::new(),
            mappings: maps.lines().filter_map(parse).collect(),
        })
    }

    fn mapping(&self, address: u64) -> Option<&Mapping> {
        let mut mappings = self.mappings.iter();
        mappings.find(|mapping| mapping.addresses.contains(&address))
    }

    /// A file and an offset, or an address.
    pub fn describe(&self, address: u64) -> String {
        match self.mapping(address) {
            Some(it) if !it.path.is_empty() => {
                let offset = address - it.addresses.start + it.offset;
                format!("{}+{offset:#x}", it.path)
            }
            _ => format!("{address:#x}"),
        }
    }

    pub fn byte(&mut self, address: u64) -> Option<u8> {
        let start = address & !(PAGE_SIZE - 1);
        let page = self.pages.entry(start).or_insert_with(|| {
            let mut page = vec![0; PAGE_SIZE as usize];
            self.memory.read_exact_at(&mut page, start).ok()?;
            Some(page)
        });
        Some(page.as_ref()?[(address - start) as usize])
    }

    pub fn word(&mut self, address: u64) -> Option<u64> {
        (0..8).rev().try_fold(0, |word, index| {
            Some((word << 8) | u64::from(self.byte(address.wrapping_add(index))?))
        })
    }

    /// Without `files`, no tables are read.
    pub fn walk(&mut self, values: &Values, mut files: Option<&mut Files>) -> Stack {
        let mut registers = registers_with(values[16], |number| values[usize::from(number)]);
        let mut frames = Vec::new();
        let mut step = Some(Step::Caller);
        while step == Some(Step::Caller)
            && frames.len() < FRAMES_MAX
            && self.is_code(registers.lookup_address())
        {
            let mut frame = Frame {
                pc: registers.pc,
                is_guess: registers.method() == Method::Guess,
                lacks_fde: registers.method() != Method::Tables,
                rule: String::new(),
            };
            step = self.step(&mut registers, files.as_deref_mut(), &mut frame.rule);
            frames.push(frame);
        }
        Stack {
            frames,
            reaches_start: step == Some(Step::Outermost),
        }
    }

    fn step(
        &mut self,
        registers: &mut Registers<X86_64>,
        files: Option<&mut Files>,
        description: &mut String,
    ) -> Option<Step> {
        let (address, budget) = (registers.lookup_address(), &mut Budget::for_stack());
        let mapping = self.mapping(address)?;
        let offset = address - mapping.addresses.start + mapping.offset;
        let bytes = files.map_or(&[][..], |files| files.content(self, mapping));
        let file = &mut world::File::new(bytes);
        let mut tables = Tables::find::<X86_64, _>(file, budget).ok()?;
        let lacks_tables = tables == Tables::NotElf;
        let reader = &mut world::reader(&mut tables, file, budget);
        let rule = reader.lookup::<X86_64>(offset).ok()?.0;
        if !matches!(rule, Rule::NoFde | Rule::Startup) {
            // The lookup is repeated, and must not be charged twice.
            *reader.budget = Budget::for_stack();
            return world::step(registers, reader, offset, self).ok();
        }
        let mut found = code_rule(registers, budget, self);
        found.lacks_tables = lacks_tables;
        if rule == Rule::Startup {
            found.fallback = Some(Fallback::Startup);
        }
        *description = format!("{found:?}");
        registers.step_by_code(&found, self).ok()
    }

    /// The addresses that a walk by frame pointers alone gives.
    pub fn walk_records(&mut self, values: &Values) -> Vec<u64> {
        let (mut addresses, mut fp) = (vec![values[16]], values[6]);
        while let (Some(next), Some(pc)) = (self.word(fp), self.word(fp.wrapping_add(8))) {
            if addresses.len() == FRAMES_MAX || !self.is_code(pc) {
                break;
            }
            addresses.push(pc);
            fp = next;
        }
        addresses
    }
}

impl Files {
    /// Empty for generated code.
    fn content(&mut self, process: &Process, mapping: &Mapping) -> &[u8] {
        self.0.entry(mapping.path.clone()).or_insert_with(|| {
            if mapping.path != "[vdso]" {
                let path = format!("/proc/{}/root{}", process.pid, mapping.path);
                return fs::read(path).unwrap_or_default();
            }
            let Range { start, end } = mapping.addresses;
            let mut image = vec![0; (end - start) as usize];
            let result = process.memory.read_exact_at(&mut image, start);
            result.map_or(Vec::new(), |()| image)
        })
    }
}

impl Memory for Process {
    fn read(&mut self, address: u64) -> Option<u64> {
        self.word(address)
    }

    fn is_code(&mut self, address: u64) -> bool {
        self.mapping(address).is_some()
    }
}
