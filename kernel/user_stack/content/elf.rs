// SPDX-License-Identifier: GPL-2.0

//! Parses the headers of an ELF file. The callers do the reading, each within its own budget.
//!
//! The file is untrusted and may change between two reads, so every structure is copied out once
//! and the copy is parsed. Nothing here is specific to the kernel: host tests include this file.

use core::num::NonZeroU32;

/// The longest ID that the kernel's interfaces can carry.
pub(crate) const ID_SIZE_MAX: usize = 20;

/// The size of the largest header: the 64-bit file and section headers.
pub(crate) const BLOCK_SIZE: usize = 64;

const MAGIC: [u8; 4] = *b"\x7fELF";
const EI_CLASS: usize = 4;
const EI_DATA: usize = 5;
const ELFCLASS32: u8 = 1;
const ELFCLASS64: u8 = 2;
const NATIVE_DATA: u8 = if cfg!(target_endian = "little") { 1 } else { 2 };
const ET_EXEC: u16 = 2;
const ET_DYN: u16 = 3;
pub(crate) const ELF32_HEADER_SIZE: u64 = 52;

/// A build ID of 1 to [`ID_SIZE_MAX`] bytes.
// Laid out like the status and ID of a frame, so that it is copied there as three words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C, align(8))]
pub(crate) struct BuildId {
    pub(crate) len: NonZeroU32,
    /// The ID, followed by zeros.
    pub(crate) padded: [u8; ID_SIZE_MAX],
}

impl BuildId {
    pub(crate) fn bytes(&self) -> &[u8] {
        self.padded
            .get(..self.len.get() as usize)
            .unwrap_or_default()
    }
}

/// The bytes of a file.
pub(crate) trait Source {
    type Error;

    fn size(&self) -> u64;

    /// Fills `buf`, which is at most 64 bytes long and lies within [`Source::size`].
    fn read(&mut self, offset: u64, buf: &mut [u8]) -> Result<(), Self::Error>;
}

impl Source for &[u8] {
    type Error = ();

    fn size(&self) -> u64 {
        self.len() as u64
    }

    fn read(&mut self, offset: u64, buf: &mut [u8]) -> Result<(), ()> {
        let start = usize::try_from(offset).map_err(|_| ())?;
        let bytes = self.get(start..).and_then(|rest| rest.get(..buf.len()));
        for (to, from) in buf.iter_mut().zip(bytes.ok_or(())?) {
            *to = *from;
        }
        Ok(())
    }
}

/// A buffer for one header or note. Bytes past the length that was read are stale.
#[repr(align(8))]
pub(crate) struct Block(pub(crate) [u8; BLOCK_SIZE]);

impl Block {
    pub(crate) const EMPTY: Self = Self([0; BLOCK_SIZE]);

    /// The bytes at `at`, or zeros if they are not inside the block.
    #[inline]
    pub(crate) fn field<const N: usize>(&self, at: usize) -> [u8; N] {
        let field = self.0.get(at..).and_then(<[u8]>::first_chunk);
        field.copied().unwrap_or([0; N])
    }

    fn u16(&self, at: usize) -> u16 {
        u16::from_ne_bytes(self.field(at))
    }

    pub(crate) fn u32(&self, at: usize) -> u32 {
        u32::from_ne_bytes(self.field(at))
    }

    /// A field that has 4 bytes at `at_32` in a 32-bit file, and 8 at `at_64` in a 64-bit one.
    fn word(&self, is_64_bit: bool, at_32: usize, at_64: usize) -> u64 {
        if is_64_bit {
            u64::from_ne_bytes(self.field(at_64))
        } else {
            self.u32(at_32).into()
        }
    }
}

/// The header of an executable or a shared object in this machine's byte order.
#[cfg_attr(not(CONFIG_UNWIND_USER_EH_FRAME), allow(dead_code))]
pub(crate) struct FileHeader {
    pub(crate) is_64_bit: bool,
    pub(crate) machine: u16,
    pub(crate) entry: u64,
    /// Each is `None` if the header gives its entries a wrong size.
    pub(crate) segments: Option<HeaderTable>,
    pub(crate) sections: Option<HeaderTable>,
    /// The index of the section that has the names of sections.
    pub(crate) names_section: u16,
}

impl FileHeader {
    /// Parses the start of a file of `size` bytes.
    #[inline]
    pub(crate) fn parse(block: &Block, size: u64) -> Option<Self> {
        let is_64_bit = match block.field(EI_CLASS) {
            [ELFCLASS32] if size >= ELF32_HEADER_SIZE => false,
            [ELFCLASS64] if size >= BLOCK_SIZE as u64 => true,
            _ => return None,
        };
        let half = |at_32, at_64| block.u16(if is_64_bit { at_64 } else { at_32 });
        let (e_type, e_machine) = (block.u16(16), block.u16(18));
        if block.field(0) != MAGIC
            || block.field(EI_DATA) != [NATIVE_DATA]
            || !matches!(e_type, ET_EXEC | ET_DYN)
        {
            return None;
        }
        let (e_phoff, e_phentsize, e_phnum) =
            (block.word(is_64_bit, 28, 32), half(42, 54), half(44, 56));
        let (e_shoff, e_shentsize, e_shnum) =
            (block.word(is_64_bit, 32, 40), half(46, 58), half(48, 60));
        let table = |of_sections, offset, entry_size: u16, count| {
            let table = HeaderTable {
                offset,
                count,
                of_sections,
                is_64_bit,
            };
            (count == 0 || u64::from(entry_size) == table.entry_size()).then_some(table)
        };
        Some(Self {
            is_64_bit,
            machine: e_machine,
            entry: block.word(is_64_bit, 24, 24),
            segments: table(false, e_phoff, e_phentsize, e_phnum),
            sections: table(true, e_shoff, e_shentsize, e_shnum),
            names_section: half(50, 62),
        })
    }
}

/// Where the program headers are, or the section headers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct HeaderTable {
    pub(crate) offset: u64,
    pub(crate) count: u16,
    of_sections: bool,
    is_64_bit: bool,
}

/// A program header or a section header. The fields are named after `p_*` and `sh_*`.
#[cfg_attr(not(CONFIG_UNWIND_USER_EH_FRAME), allow(dead_code))]
pub(crate) struct Header {
    pub(crate) kind: u32,
    /// Only a section has a name, which is an offset in [`FileHeader::names_section`].
    pub(crate) name: u32,
    pub(crate) flags: u64,
    pub(crate) offset: u64,
    pub(crate) address: u64,
    /// In the file.
    pub(crate) size: u64,
    pub(crate) align: u64,
}

impl HeaderTable {
    pub(crate) fn entry_size(&self) -> u64 {
        match (self.of_sections, self.is_64_bit) {
            (false, false) => 32,
            (false, true) => 56,
            (true, false) => 40,
            (true, true) => 64,
        }
    }

    /// The file offset of an entry. One that is too large for 64 bits is past the end of any file.
    #[cfg_attr(not(CONFIG_UNWIND_USER_EH_FRAME), allow(dead_code))]
    pub(crate) fn offset_of(&self, index: u16) -> u64 {
        self.offset
            .saturating_add(self.entry_size().wrapping_mul(index.into()))
    }

    /// Parses the entry that `block` starts with.
    #[inline]
    pub(crate) fn parse(&self, block: &Block) -> Header {
        let word = |at_32, at_64| block.word(self.is_64_bit, at_32, at_64);
        if self.of_sections {
            Header {
                name: block.u32(0),
                kind: block.u32(4),
                flags: word(8, 8),
                address: word(12, 16),
                offset: word(16, 24),
                size: word(20, 32),
                align: word(32, 48),
            }
        } else {
            Header {
                name: 0,
                kind: block.u32(0),
                flags: block.u32(if self.is_64_bit { 4 } else { 24 }).into(),
                offset: word(4, 8),
                address: word(8, 16),
                size: word(16, 32),
                align: word(28, 48),
            }
        }
    }
}
