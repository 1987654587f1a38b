// SPDX-License-Identifier: GPL-2.0

//! Names the stubs through which x86-64 code calls into shared libraries. They have no symbols.

use std::collections::BTreeMap;

use foldhash::HashMap;
use object::{Architecture, Object, ObjectSection, ObjectSymbol};
use object::{ObjectSymbolTable, RelocationTarget};

use super::image::{Bytes, Image};

/// `jmp *disp32(%rip)`
const INDIRECT_JUMP: [u8; 2] = [0xff, 0x25];
const JUMP_LENGTH: usize = 6;

struct Stub {
    end: u64,
    target: Bytes,
}

/// The stubs, by their start.
#[derive(Default)]
pub struct Plt(BTreeMap<u64, Stub>);

impl Plt {
    pub fn read(image: &Image) -> Option<Self> {
        let object::File::Elf64(elf) = &image.elf else {
            return None;
        };
        if elf.architecture() != Architecture::X86_64 {
            return None;
        }
        let relocations = elf.dynamic_relocations()?;
        let targets = HashMap::from_iter(relocations.map(|(slot, it)| (slot, it.target())));
        let symbols = elf.dynamic_symbol_table()?;
        let name_in = |slot| {
            let &RelocationTarget::Symbol(index) = targets.get(&slot)? else {
                return None;
            };
            symbols.symbol_by_index(index).ok()?.name_bytes().ok()
        };

        let mut plt = Self::default();
        for name in [".plt", ".plt.sec", ".plt.got"] {
            let Some(section) = elf.section_by_name(name) else {
                continue;
            };
            let is_short = section.elf_section_header().sh_entsize.get(elf.endian()) == 8;
            let size = if is_short { 8 } else { 16 };
            for (number, stub) in image.section(name).ok()?.chunks(size).enumerate() {
                let start = section.address().wrapping_add((number * size) as u64);
                if let Some(target) = slot_of(stub, start).and_then(name_in) {
                    let end = start.saturating_add(size as u64);
                    plt.0.insert(start, Stub { end, target });
                }
            }
        }
        Some(plt)
    }

    /// The function that the stub at `address` leads to.
    pub fn target(&self, address: u64) -> Option<Bytes> {
        let (_, stub) = self.0.range(..=address).next_back()?;
        (address < stub.end).then_some(stub.target)
    }
}

/// The address in the GOT that a stub jumps through.
fn slot_of(stub: &[u8], address: u64) -> Option<u64> {
    let mut jumps = stub.windows(JUMP_LENGTH).enumerate();
    let (at, jump) = jumps.find(|(_, jump)| jump.starts_with(&INDIRECT_JUMP))?;
    let next = address.wrapping_add((at + JUMP_LENGTH) as u64);
    Some(next.wrapping_add_signed(i32::from_le_bytes(*jump.last_chunk()?).into()))
}
