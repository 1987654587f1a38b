// SPDX-License-Identifier: GPL-2.0

//! Writes ELF files with unwind tables, given or random.

use super::world::register_count;
use crate::unwinder::arch::arm64::Arm64;
use crate::unwinder::arch::x86_64::X86_64;
use crate::unwinder::code::instruction::InstructionSet;
use fastrand::Rng;

/// The file offset of the code. Nothing in these files has its offset as its address.
pub(crate) const CODE: u64 = 0x140;
const CODE_BIAS: u64 = 0x20_1000;
const TABLES_BIAS: u64 = 0x3000;

#[derive(Clone, Default)]
pub(crate) struct Function {
    /// The bytes without an FDE before it.
    pub(crate) gap: u32,
    pub(crate) size: u32,
    pub(crate) cie: usize,
    pub(crate) instructions: Vec<u8>,
}

pub(crate) fn uleb(mut value: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
    bytes
}

fn sleb(mut value: i64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while !(-0x40..0x40).contains(&value) {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8 & 0x7f);
    bytes
}

/// The bodies of the CIEs: the usual one, one with a personality routine, one of a signal frame,
/// and one of version 3 that saves a register.
fn cies<A: InstructionSet>() -> [Vec<u8>; 4] {
    let entry: &[u8] = match A::HAS_LINK_REGISTER {
        true => &[0x0c, 31, 0],
        false => &[0x0c, 7, 8, 0x90, 1],
    };
    let cie = |start: &[u8], data: &[u8], more: &[u8]| {
        let factors = [1, 0x78, A::RETURN_COLUMN, data.len() as u8];
        [&[0; 4], start, &factors, data, entry, more].concat()
    };
    [
        cie(b"\x01zR\0", &[0x1b], &[]),
        cie(b"\x01zPLR\0", &[0x9b, 1, 2, 3, 4, 0x1b, 0x1b], &[]),
        cie(b"\x01zRS\0", &[0x1b], &[]),
        cie(b"\x03zR\0", &[0x1b], &[0x0e, 32, 0x80 | A::FP, 2]),
    ]
}

fn words(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn push_entry(file: &mut Vec<u8>, body: &[u8]) {
    let length = body.len().next_multiple_of(4);
    file.extend((length as u32).to_le_bytes());
    let end = file.len() + length;
    file.extend(body);
    file.resize(end, 0);
}

/// Code and tables share a page of the file, as in lld's output.
pub(crate) fn file_of<A: InstructionSet>(functions: &[Function]) -> Vec<u8> {
    let code_size: u64 = functions.iter().map(|f| u64::from(f.gap + f.size)).sum();
    let header = (CODE + code_size).next_multiple_of(4);
    let frames = header + 12 + 8 * functions.len() as u64;
    let mut file = vec![0; frames as usize];
    let cie_offsets = cies::<A>().map(|cie| {
        let offset = file.len() as u64;
        push_entry(&mut file, &cie);
        offset
    });

    let half = |value: u64| (value as u32).to_le_bytes();
    let count = half(functions.len() as u64);
    let mut table = [[1, 0x1b, 0x03, 0x3b], half(frames - header - 4), count].concat();
    let mut address = CODE + CODE_BIAS;
    for function in functions {
        address += u64::from(function.gap);
        let offset = file.len() as u64;
        table.extend(
            [
                half(address.wrapping_sub(TABLES_BIAS + header)),
                half(offset - header),
            ]
            .concat(),
        );
        let fields = [
            half(offset + 4 - cie_offsets[function.cie]),
            half(address.wrapping_sub(TABLES_BIAS + offset + 8)),
            function.size.to_le_bytes(),
        ];
        let data: &[u8] = if function.cie == 1 {
            &[4, 9, 9, 9, 9]
        } else {
            &[0]
        };
        let body = [&fields.concat(), data, &function.instructions].concat();
        push_entry(&mut file, &body);
        address += u64::from(function.size);
    }
    file.extend([0; 4]);
    file[header as usize..frames as usize].copy_from_slice(&table);

    let end = file.len() as u64;
    let names = b"\0.eh_frame_hdr\0.eh_frame\0";
    file.extend(names);
    file.resize(file.len().next_multiple_of(8), 0);
    let sections = file.len() as u64;
    file.extend([0; 64]);
    for (name, kind, start, size) in [
        (0, 3, end, names.len() as u64),
        (1, 1, header, frames - header),
        (15, 1, frames, end - frames),
    ] {
        let address = start + TABLES_BIAS;
        file.extend(words(&[
            name | (kind << 32),
            if kind == 1 { 2 } else { 0 },
            address,
            start,
            size,
            0,
            1,
            0,
        ]));
    }

    let mut start = b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0\x03\0".to_vec();
    start.extend(A::MACHINE.to_le_bytes());
    start.extend([half(1).to_vec(), words(&[0, 64, sections])].concat());
    start.extend([0, 0, 64, 56, 3, 64, 4, 1].map(u16::to_le_bytes).concat());
    for (kind, flags, offset, bias, size) in [
        (1, 4, header, TABLES_BIAS, end - header),
        (1, 5, CODE, CODE_BIAS, code_size),
        (0x6474_e550, 4, header, TABLES_BIAS, frames - header),
    ] {
        let address = offset + bias;
        start.extend(words(&[
            kind | (flags << 32),
            offset,
            address,
            address,
            size,
            size,
            8,
        ]));
    }
    file[..start.len()].copy_from_slice(&start);
    file
}

/// Writes valid instructions of every kind.
struct Writer<'a> {
    rng: &'a mut Rng,
    registers: u8,
    /// Whether the CFA is an expression: now, and in each remembered state.
    by_expression: Vec<bool>,
}

impl Writer<'_> {
    fn register<A: InstructionSet>(&mut self) -> u8 {
        match self.rng.u8(..8) {
            0 => self.rng.u8(..self.registers),
            1 => A::FP,
            _ => *self.rng.choice(A::CALLEE_SAVED).unwrap(),
        }
    }

    fn number(&mut self) -> u64 {
        let bits = *self.rng.choice(&[4, 4, 4, 4, 8, 20]).unwrap();
        self.rng.u64(1..1 << bits)
    }

    fn signed(&mut self) -> Vec<u8> {
        let magnitude = self.number() as i64;
        sleb(if self.rng.bool() {
            magnitude
        } else {
            -magnitude
        })
    }

    /// Operations that leave one more value on the stack.
    fn value<A: InstructionSet>(&mut self, depth: u32) -> Vec<u8> {
        let inner = depth.saturating_sub(1);
        match self.rng.u8(..if depth == 0 { 5 } else { 10 }) {
            0 => vec![0x30 + self.rng.u8(..32)],
            1 => {
                let form = self.rng.u8(..8);
                let bytes = self.rng.u64(..).to_le_bytes();
                [&[0x08 + form], &bytes[..1 << (form / 2)]].concat()
            }
            2 => [vec![0x10 + self.rng.u8(..2)], self.signed()].concat(),
            3 => [vec![0x92, self.register::<A>()], self.signed()].concat(),
            4 => [vec![0x70 + self.register::<A>()], self.signed()].concat(),
            5 => {
                let endings: [&[u8]; 6] = [
                    &[0x06],
                    &[0x1f],
                    &[0x20],
                    &[0x96],
                    &[0x23, 77],
                    &[0x12, 0x22],
                ];
                [&self.value::<A>(inner), *self.rng.choice(&endings).unwrap()].concat()
            }
            6 => {
                let shift = [0x30 + self.rng.u8(..32), self.rng.u8(0x24..=0x26)];
                [&self.value::<A>(inner), &shift[..]].concat()
            }
            _ => {
                let shuffles: [&[u8]; 4] = [&[], &[0x16], &[0x14, 0x1c], &[0x31, 0x13]];
                let shuffle = self.rng.choice(shuffles).unwrap().to_vec();
                let binary = b"\x1a\x1c\x1e\x21\x22\x27\x29\x2a\x2b\x2c\x2d\x2e";
                let binary = vec![*self.rng.choice(binary).unwrap()];
                [
                    self.value::<A>(inner),
                    self.value::<A>(inner),
                    shuffle,
                    binary,
                ]
                .concat()
            }
        }
    }

    fn expression<A: InstructionSet>(&mut self) -> Vec<u8> {
        let base = [
            vec![0x70 + self.register::<A>()],
            sleb(self.rng.i64(-9..9) * 8),
        ]
        .concat();
        let code = match self.rng.u8(..6) {
            0 => base,
            1 => [base, vec![0x06]].concat(),
            2 => [base, vec![0x06, 0x23], uleb(self.number())].concat(),
            3 if !A::HAS_LINK_REGISTER => b"\x77\x08\x80\0\x3f\x1a\x3b\x2a\x33\x24\x22".to_vec(),
            _ => self.value::<A>(2),
        };
        [uleb(code.len() as u64), code].concat()
    }

    fn instruction<A: InstructionSet>(&mut self) -> Vec<u8> {
        let register = self.register::<A>();
        let base = if self.rng.bool() { A::SP } else { register };
        let by_expression = *self.by_expression.last().unwrap();
        let bytes = match self.rng.u8(..40) {
            0..=9 => vec![0x40 + self.rng.u8(..8)],
            10 => {
                let form = self.rng.usize(..3);
                [
                    &[2 + form as u8],
                    &self.rng.u32(..8).to_le_bytes()[..1 << form],
                ]
                .concat()
            }
            11..=15 => [vec![0x80 + register], uleb(self.number())].concat(),
            16..=17 => vec![0xc0 + register],
            18..=20 if !by_expression => [vec![0x0e], uleb(self.number() * 8)].concat(),
            21 if !by_expression => vec![0x0d, base],
            22 if !by_expression => [vec![0x13], sleb(-(self.number() as i64))].concat(),
            23 => [vec![0x0c, base], uleb(self.number() * 8)].concat(),
            24 => [vec![0x12, base], self.signed()].concat(),
            25 => [vec![0x0f], self.expression::<A>()].concat(),
            26..=27 => vec![0x0a],
            28..=30 if self.by_expression.len() > 1 => vec![0x0b],
            31 => vec![self.rng.u8(0x06..=0x08), register],
            32 => vec![0x09, self.column::<A>(), register],
            33 => [vec![0x05, self.column::<A>()], uleb(self.number())].concat(),
            34 => [vec![0x11, self.column::<A>()], self.signed()].concat(),
            35 => [vec![0x14 + self.rng.u8(..2), register], self.signed()].concat(),
            36 => [vec![0x10, self.column::<A>()], self.expression::<A>()].concat(),
            37 => [vec![0x16, register], self.expression::<A>()].concat(),
            38 => vec![0x2e, 16],
            _ => vec![if A::HAS_LINK_REGISTER { 0x2d } else { 0 }],
        };
        match bytes[0] {
            0x0a => self.by_expression.push(by_expression),
            0x0b => drop(self.by_expression.pop()),
            0x0c | 0x0f | 0x12 => *self.by_expression.last_mut().unwrap() = bytes[0] == 0x0f,
            _ => {}
        }
        bytes
    }

    /// Also the return address, and a vector register.
    fn column<A: InstructionSet>(&mut self) -> u8 {
        let columns = [self.register::<A>(), A::RETURN_COLUMN, 72];
        self.rng.choice(columns).unwrap()
    }
}

fn random_file_for<A: InstructionSet>(rng: &mut Rng) -> Vec<u8> {
    let count = *rng.choice(&[1, 2, 7, 8, 9, 30]).unwrap();
    let function = |_| {
        let length = rng.usize(..30);
        let mut writer = Writer {
            rng,
            registers: register_count::<A>(),
            by_expression: vec![false],
        };
        Function {
            instructions: (0..length)
                .flat_map(|_| writer.instruction::<A>())
                .collect(),
            gap: *rng.choice(&[0, 0, 5]).unwrap(),
            size: rng.u32(1..50),
            cie: *rng.choice(&[0, 0, 0, 1, 1, 2, 3]).unwrap(),
        }
    };
    file_of::<A>(&(0..count).map(function).collect::<Vec<_>>())
}

/// A valid file for either architecture.
pub fn random_file(rng: &mut Rng) -> Vec<u8> {
    match rng.bool() {
        true => random_file_for::<X86_64>(rng),
        false => random_file_for::<Arm64>(rng),
    }
}
