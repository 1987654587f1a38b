// SPDX-License-Identifier: GPL-2.0

//! An ELF file in the sandbox's memory. Nothing is ever freed, since the sandbox soon ends.

use std::cell::Cell;
use std::fs::File;
use std::io::{Cursor, Read};

use anyhow::{Context, Result, bail, ensure};
use object::elf::{FileHeader32, FileHeader64};
use object::read::elf::FileHeader;
use object::{CompressionFormat, Endianness, FileKind, Object, ObjectSection, SectionKind};

use crate::symbolize::read_limit::{bytes_on_disk, read_limit};
use crate::symbolize::sandbox::Sandbox;

const MAX_SECTIONS: usize = 1 << 16;

pub type Bytes = &'static [u8];
pub type Reader = gimli::EndianSlice<'static, gimli::RunTimeEndian>;
pub type Section<'a> = object::Section<'static, 'a>;

pub struct Image {
    pub elf: object::File<'static>,
    /// How many more bytes of sections may be read.
    read_limit: Cell<u64>,
}

fn section_count<H: FileHeader>(data: Bytes) -> object::Result<usize> {
    let header = H::parse(data)?;
    header.shnum(header.endian()?, data)
}

impl Image {
    pub fn map(file: &File, sandbox: &Sandbox) -> Result<Self> {
        sandbox.allow_for(bytes_on_disk(file)?)?;
        // SAFETY: Nothing in this process writes to the file. If another does, the parsers read
        // wrong bytes or the process gets SIGBUS; the parent checks all that the sandbox sends.
        let map = unsafe { memmap2::Mmap::map(file) }?;
        Self::parse(Box::leak(Box::new(map)), read_limit(file)?)
    }

    fn parse(data: Bytes, read_limit: u64) -> Result<Self> {
        let sections = match FileKind::parse(data) {
            Ok(FileKind::Elf32) => section_count::<FileHeader32<Endianness>>(data)?,
            Ok(FileKind::Elf64) => section_count::<FileHeader64<Endianness>>(data)?,
            _ => bail!("it is not an ELF file"),
        };
        ensure!(
            sections <= MAX_SECTIONS,
            "it has {sections} sections, and the limit is {MAX_SECTIONS}"
        );
        let image = Self {
            elf: object::File::parse(data)?,
            read_limit: Cell::new(read_limit),
        };
        // The tables of symbols and of relocations are read by the `object` crate, not through
        // `content`.
        for section in image.elf.sections() {
            if section.kind() == SectionKind::Metadata {
                image.charge(section.size())?;
            }
        }
        Ok(image)
    }

    fn charge(&self, bytes: u64) -> Result<()> {
        let left = self.read_limit.get().checked_sub(bytes).with_context(|| {
            format!("a section of {bytes} bytes is over the limit for a file of its size on disk")
        })?;
        self.read_limit.set(left);
        Ok(())
    }

    /// The section's content, decompressed.
    pub fn content(&self, section: &Section<'_>) -> Result<Bytes> {
        let stored = section.compressed_data()?;
        let size = stored.uncompressed_size;
        self.charge(size)?;
        if stored.format == CompressionFormat::None {
            return Ok(stored.data);
        }
        let mut content = Vec::new();
        content.try_reserve_exact(size.try_into()?)?;
        let is_sound = match stored.format {
            CompressionFormat::Zlib => {
                let decoder = flate2::bufread::ZlibDecoder::new(stored.data);
                decoder.take(size).read_to_end(&mut content).is_ok()
            }
            CompressionFormat::Zstandard => {
                let mut decoder = ruzstd::decoding::FrameDecoder::new();
                decoder.decode_all_to_vec(stored.data, &mut content).is_ok()
            }
            _ => bail!("a section is compressed in an unknown way"),
        };
        ensure!(
            is_sound && content.len() as u64 == size,
            "a compressed section is damaged"
        );
        Ok(content.leak())
    }

    /// Empty if there is no such section.
    pub fn section(&self, name: &str) -> Result<Bytes> {
        let find = |name: &str| self.elf.section_by_name(name);
        let section = find(name).or_else(|| find(&name.replace(".debug_", ".zdebug_")));
        section.map_or(Ok(&[]), |it| self.content(&it))
    }

    /// The ELF file of symbols that Fedora and others compress into a stripped program.
    pub fn mini_debug_info(&self) -> Result<Option<Self>> {
        let packed = self.section(".gnu_debugdata")?;
        if packed.is_empty() {
            return Ok(None);
        }
        let (limit, mut content) = (self.read_limit.get(), Vec::new());
        let decoder = xz4rust::XzReader::new(Cursor::new(packed));
        let read = decoder.take(limit + 1).read_to_end(&mut content);
        ensure!(
            read.context("it is damaged")? as u64 <= limit,
            "it expands past the limit for a file of its size on disk"
        );
        Self::parse(content.leak(), limit).map(Some)
    }

    pub fn endian(&self) -> gimli::RunTimeEndian {
        match self.elf.endianness() {
            Endianness::Little => gimli::RunTimeEndian::Little,
            Endianness::Big => gimli::RunTimeEndian::Big,
        }
    }
}
