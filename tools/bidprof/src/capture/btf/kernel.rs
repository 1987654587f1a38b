// SPDX-License-Identifier: GPL-2.0

//! Indexes the kernel's BTF in one pass. The kernel's `Documentation/bpf/btf.rst` has the format.

use std::fs::{self, File};
use std::ops::{Deref, Range};

use anyhow::{Context, Result};
use libbpf_sys as sys;
use memmap2::MmapOptions;

use crate::capture::events::until_nul;

pub const PATH: &str = "/sys/kernel/btf/vmlinux";
/// The 32-bit words that each type starts with: its name, its kind and length, its size or type.
pub const HEADER_WORDS: usize = 3;

pub struct KernelBtf {
    bytes: Box<dyn Deref<Target = [u8]> + Send + Sync>,
    strings: Range<usize>,
    /// Where each type starts, by its ID. 0 is `void`.
    starts: Vec<u32>,
    /// The IDs of the structs.
    pub structs: Vec<u32>,
    /// The wanted functions and typedefs that were found, with their IDs.
    found: Vec<(&'static str, u32)>,
}

#[inline]
pub fn kind_of(info: u32) -> u32 {
    (info >> 24) & 0x7f
}

/// The size of a type's description, in words. `None` for an unknown kind.
#[inline]
fn words_of(info: u32) -> Option<usize> {
    let length = (info & 0xff_ffff) as usize;
    let more = match kind_of(info) {
        sys::BTF_KIND_INT | sys::BTF_KIND_VAR | sys::BTF_KIND_DECL_TAG => 1,
        sys::BTF_KIND_ARRAY => 3,
        sys::BTF_KIND_ENUM | sys::BTF_KIND_FUNC_PROTO => 2 * length,
        sys::BTF_KIND_STRUCT | sys::BTF_KIND_UNION => 3 * length,
        sys::BTF_KIND_DATASEC | sys::BTF_KIND_ENUM64 => 3 * length,
        1..=sys::BTF_KIND_ENUM64 => 0,
        _ => return None,
    };
    Some(HEADER_WORDS + more)
}

#[inline]
fn word(bytes: &[u8], offset: usize) -> Option<u32> {
    let word = bytes.get(offset..offset + 4)?.first_chunk()?;
    Some(u32::from_ne_bytes(*word))
}

impl KernelBtf {
    /// `wanted` has the functions and typedefs for `id_of`.
    pub fn read(wanted: &[&'static str]) -> Result<Self> {
        // SAFETY: The file shows read-only data of the kernel, which never changes.
        let mapped = unsafe { MmapOptions::new().map_copy_read_only(&File::open(PATH)?) };
        let parsed = match mapped {
            Ok(mapped) => Self::parse(Box::new(mapped), wanted),
            // Before Linux 6.16, it cannot be mapped.
            Err(_) => Self::parse(Box::new(fs::read(PATH)?), wanted),
        };
        parsed.context("it is damaged, or has a kind of type that is newer than bidprof")
    }

    pub fn parse(
        bytes: Box<dyn Deref<Target = [u8]> + Send + Sync>,
        wanted: &[&'static str],
    ) -> Option<Self> {
        let data: &[u8] = &bytes;
        let section = |field| {
            let start = word(data, 4)? as usize + word(data, field)? as usize;
            Some(start..start + word(data, field + 4)? as usize)
        };
        let (types, strings) = (section(8)?, section(16)?);
        let names = data.get(strings.clone())?;
        // Most names differ from all wanted ones in their first word.
        let prefixes = Vec::from_iter(wanted.iter().filter_map(|it| word(it.as_bytes(), 0)));
        let (mut structs, mut found) = (Vec::new(), Vec::new());
        let (mut starts, mut start) = (Vec::with_capacity(types.len() / 12 + 1), types.start);
        starts.push(0);
        while start < types.end {
            let (id, info) = (starts.len() as u32, word(data, start + 4)?);
            starts.push(start as u32);
            match kind_of(info) {
                sys::BTF_KIND_STRUCT => structs.push(id),
                sys::BTF_KIND_FUNC | sys::BTF_KIND_TYPEDEF => {
                    let name = word(data, start)? as usize;
                    if word(names, name).is_some_and(|it| prefixes.iter().any(|&each| each == it)) {
                        let name = until_nul(&names[name..]);
                        let wanted = wanted.iter().find(|it| it.as_bytes() == name);
                        found.extend(wanted.map(|&name| (name, id)));
                    }
                }
                _ => {}
            }
            start += 4 * words_of(info)?;
        }
        Some(Self {
            bytes,
            strings,
            starts,
            structs,
            found,
        })
    }

    pub fn id_of(&self, name: &str) -> Option<u32> {
        let found = self.found.iter().find(|it| it.0 == name);
        found.map(|it| it.1)
    }

    pub fn name(&self, offset: u32) -> Option<&[u8]> {
        let strings = &self.bytes[self.strings.clone()];
        strings.get(offset as usize..).map(until_nul)
    }

    pub fn name_of(&self, id: u32) -> Option<&[u8]> {
        self.name(word(&self.bytes, *self.starts.get(id as usize)? as usize)?)
    }

    /// The whole description of a type.
    pub fn words(&self, id: u32) -> Option<Vec<u32>> {
        let (bytes, start): (&[u8], _) = (&self.bytes, *self.starts.get(id as usize)? as usize);
        let indices = 0..words_of(word(bytes, start + 4)?)?;
        indices.map(|it| word(bytes, start + 4 * it)).collect()
    }
}
