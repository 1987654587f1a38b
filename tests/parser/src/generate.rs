// SPDX-License-Identifier: GPL-2.0

//! Writes ELF files field by field, as the gABI lists them. It shares no offsets with the parser.

use fastrand::Rng;

const PT_LOAD: u32 = 1;
const PT_NOTE: u32 = 4;
const SHT_PROGBITS: u32 = 1;
const SHT_NOTE: u32 = 7;

#[derive(Clone, Debug)]
pub struct Note {
    pub name: Vec<u8>,
    pub kind: u32,
    pub desc: Vec<u8>,
}

impl Note {
    pub fn build_id(id: &[u8]) -> Self {
        Self {
            name: b"GNU\0".into(),
            kind: 3,
            desc: id.into(),
        }
    }

    /// Anything but a build ID, and often nearly one.
    pub fn decoy(rng: &mut Rng) -> Self {
        let real = Self::build_id(&random_bytes(rng, 20));
        match rng.u8(..5) {
            0 => Self {
                name: b"Xen\0".into(),
                ..real
            },
            1 => Self {
                name: b"GNU\0x\0".into(),
                ..real
            },
            2 => Self { kind: 5, ..real },
            3 => Self::build_id(&[]),
            _ => {
                let (name_size, desc_size) = (rng.usize(..12), rng.usize(..70));
                Self {
                    name: random_bytes(rng, name_size),
                    kind: rng.u32(..6),
                    desc: random_bytes(rng, desc_size),
                }
            }
        }
    }
}

/// A segment or a section.
#[derive(Clone, Debug)]
pub struct Area {
    /// Other areas hold notes too, which must be ignored.
    pub is_notes: bool,
    pub declared_align: u64,
    pub packed_to: usize,
    pub pad_last_note: bool,
    pub notes: Vec<Note>,
}

impl Area {
    pub fn of(notes: Vec<Note>) -> Self {
        Self {
            is_notes: true,
            declared_align: 4,
            packed_to: 4,
            pad_last_note: true,
            notes,
        }
    }

    /// An area in which the parser must find nothing.
    pub fn without_id(rng: &mut Rng) -> Self {
        if rng.bool() {
            return Self {
                is_notes: false,
                ..Self::of(vec![Note::build_id(&random_bytes(rng, 20))])
            };
        }
        let declared_align = [0, 1, 4, 4, 8, 8][rng.usize(..6)];
        Self {
            is_notes: true,
            declared_align,
            packed_to: declared_align.max(4) as usize,
            pad_last_note: rng.bool(),
            notes: (0..rng.usize(..4)).map(|_| Note::decoy(rng)).collect(),
        }
    }

    pub fn with_id(rng: &mut Rng, id: &[u8]) -> Self {
        let mut area = Self::without_id(rng);
        if !area.is_notes {
            area = Self::of(Vec::new());
        }
        let place = rng.usize(..=area.notes.len());
        area.notes.insert(place, Note::build_id(id));
        area
    }

    fn content(&self) -> Vec<u8> {
        let pad =
            |bytes: &mut Vec<u8>| bytes.resize(bytes.len().next_multiple_of(self.packed_to), 0);
        let mut bytes = Vec::new();
        for note in &self.notes {
            pad(&mut bytes);
            for field in [note.name.len() as u32, note.desc.len() as u32, note.kind] {
                bytes.extend(field.to_ne_bytes());
            }
            bytes.extend(&note.name);
            pad(&mut bytes);
            bytes.extend(&note.desc);
        }
        if self.pad_last_note {
            pad(&mut bytes);
        }
        bytes
    }
}

#[derive(Clone, Debug, Default)]
pub struct Elf {
    pub is_64_bit: bool,
    pub is_shared: bool,
    /// Everything but the file header moves this far. [`Elf::bytes`] leaves the hole out.
    pub hole: u64,
    /// Unused bytes before each area and table.
    pub gap: usize,
    pub segments: Vec<Area>,
    pub sections: Vec<Area>,
}

struct Writer {
    is_64_bit: bool,
    bytes: Vec<u8>,
}

impl Writer {
    fn halves(&mut self, values: &[u16]) {
        self.bytes
            .extend(values.iter().flat_map(|v| v.to_ne_bytes()));
    }

    fn words(&mut self, values: &[u32]) {
        self.bytes
            .extend(values.iter().flat_map(|v| v.to_ne_bytes()));
    }

    fn addresses(&mut self, values: &[u64]) {
        for &value in values {
            if self.is_64_bit {
                self.bytes.extend(value.to_ne_bytes());
            } else {
                self.words(&[value.try_into().unwrap()]);
            }
        }
    }
}

impl Elf {
    /// The header, with room to spare in ELF32.
    pub const HOLE_START: usize = 64;

    pub fn without_id(rng: &mut Rng) -> Self {
        let mut areas = || (0..rng.usize(..8)).map(|_| Area::without_id(rng)).collect();
        Self {
            segments: areas(),
            sections: areas(),
            is_64_bit: rng.bool(),
            is_shared: rng.bool(),
            hole: 0,
            gap: 8 * rng.usize(..4),
        }
    }

    pub fn with_id(rng: &mut Rng, id: &[u8]) -> Self {
        let mut elf = Self::without_id(rng);
        let table = if rng.u8(..4) == 0 {
            &mut elf.sections
        } else {
            &mut elf.segments
        };
        table.insert(rng.usize(..=table.len()), Area::with_id(rng, id));
        elf
    }

    fn writer(&self, bytes: Vec<u8>) -> Writer {
        Writer {
            is_64_bit: self.is_64_bit,
            bytes,
        }
    }

    /// Appends `content`, and returns its offset and size.
    fn place(&self, file: &mut Vec<u8>, content: &[u8]) -> (u64, u64) {
        file.resize((file.len() + self.gap).next_multiple_of(8), 0xaa);
        let offset = self.hole + file.len() as u64;
        file.extend(content);
        (offset, content.len() as u64)
    }

    fn segment_table(&self, file: &mut Vec<u8>) -> Vec<u8> {
        let mut table = self.writer(Vec::new());
        for area in &self.segments {
            let (offset, size) = self.place(file, &area.content());
            table.words(&[if area.is_notes { PT_NOTE } else { PT_LOAD }]);
            let flags = [PT_NOTE];
            table.words(if self.is_64_bit { &flags } else { &[] });
            table.addresses(&[offset, 0x40_0000, 0x50_0000, size, 0x60_0000]);
            table.words(if self.is_64_bit { &[] } else { &flags });
            table.addresses(&[area.declared_align]);
        }
        table.bytes
    }

    fn section_table(&self, file: &mut Vec<u8>) -> Vec<u8> {
        let mut table = self.writer(Vec::new());
        for area in &self.sections {
            let (offset, size) = self.place(file, &area.content());
            table.words(&[
                1,
                if area.is_notes {
                    SHT_NOTE
                } else {
                    SHT_PROGBITS
                },
            ]);
            table.addresses(&[2, 0x40_0000, offset, size]);
            table.words(&[0, 0]);
            table.addresses(&[area.declared_align, 0]);
        }
        table.bytes
    }

    pub fn bytes(&self) -> Vec<u8> {
        let mut file = vec![0; Self::HOLE_START];
        let segments = self.segment_table(&mut file);
        let sections = self.section_table(&mut file);
        let (phoff, _) = self.place(&mut file, &segments);
        let (shoff, _) = self.place(&mut file, &sections);

        let class = if self.is_64_bit { 2 } else { 1 };
        let data = if cfg!(target_endian = "little") { 1 } else { 2 };
        let [ehsize, phentsize, shentsize] = if self.is_64_bit {
            [64, 56, 64]
        } else {
            [52, 32, 40]
        };
        let mut header = self.writer(vec![0x7f, b'E', b'L', b'F', class, data, 1]);
        header.bytes.resize(16, 0);
        header.halves(&[if self.is_shared { 3 } else { 2 }, 62]);
        header.words(&[1]);
        header.addresses(&[0x40_1000, phoff, shoff]);
        header.words(&[0]);
        header.halves(&[ehsize, phentsize, self.segments.len() as u16]);
        header.halves(&[shentsize, self.sections.len() as u16, 0]);
        file[..header.bytes.len()].copy_from_slice(&header.bytes);
        file
    }
}

pub fn random_bytes(rng: &mut Rng, len: usize) -> Vec<u8> {
    (0..len).map(|_| rng.u8(..)).collect()
}

/// An ID of any length that the kernel carries.
pub fn random_id(rng: &mut Rng) -> Vec<u8> {
    let len = rng.usize(1..=20);
    random_bytes(rng, len)
}
