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
        // The tables of symbols and of relocations are read by the library, not through `content`.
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

    /// Decompressed.
    pub fn content(&self, section: &Section<'_>) -> Result<Bytes> {
        let stored = section.compressed_data()?;
        self.charge(stored.uncompressed_size)?;
        let decoder: Box<dyn Read> = match stored.format {
            CompressionFormat::None => return Ok(stored.data),
            CompressionFormat::Zlib => Box::new(flate2::bufread::ZlibDecoder::new(stored.data)),
            CompressionFormat::Zstandard => Box::new(Zstd::new(stored.data)?),
            _ => bail!("a section is compressed in an unknown way"),
        };
        let mut content = Vec::new();
        content.try_reserve_exact(stored.uncompressed_size.try_into()?)?;
        let read = decoder
            .take(stored.uncompressed_size)
            .read_to_end(&mut content);
        ensure!(
            read.is_ok_and(|length| length as u64 == stored.uncompressed_size),
            "a compressed section is damaged"
        );
        Ok(content.leak())
    }

    /// Empty if there is no such section.
    pub fn section(&self, name: &str) -> Result<Bytes> {
        let old_style = || {
            self.elf
                .section_by_name(&name.replace(".debug_", ".zdebug_"))
        };
        let section = self.elf.section_by_name(name).or_else(old_style);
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

/// Reads one frame after another: a linker that compresses in parallel writes several.
struct Zstd(ruzstd::decoding::StreamingDecoder<Bytes, ruzstd::decoding::FrameDecoder>);

impl Zstd {
    fn new(data: Bytes) -> std::io::Result<Self> {
        let frame = ruzstd::decoding::StreamingDecoder::new(data);
        frame.map(Self).map_err(std::io::Error::other)
    }
}

impl Read for Zstd {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        loop {
            let length = self.0.read(buffer)?;
            if length > 0 || buffer.is_empty() || self.0.get_ref().is_empty() {
                return Ok(length);
            }
            *self = Self::new(self.0.get_ref())?;
        }
    }
}
