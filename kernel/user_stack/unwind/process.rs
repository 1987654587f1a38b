// SPDX-License-Identifier: GPL-2.0

//! The memory and the mappings of a process, as needed to unwind one frame.
//!
//! Context: any, NMI included.

use super::{
    step::Memory,
    target::Target, //
};
use crate::{
    build_id::resolve::mapping_with_cached_id,
    raw_reason::RawReason,
    vma::{
        self,
        Locator, //
    },
};
use kernel::{
    mm::{
        peek::RemoteReader,
        virt::flags, //
    },
    uaccess::nofault::NoFaultReader, //
};

#[derive(Clone, Copy)]
pub(super) enum Reader<'a> {
    /// For the process of `current`.
    Own(&'a NoFaultReader<'a>),
    Remote(&'a RemoteReader<'a>),
}

/// The `read_u64` of one kind of [`Reader`], for fast steps, which need not then ask which it is.
pub(super) struct StackWords<F>(pub(super) F);

impl<F: Fn(usize) -> Option<u64>> Memory for StackWords<F> {
    #[inline]
    fn read(&mut self, address: u64) -> Option<u64> {
        self.0(address as usize)
    }

    fn is_code(&mut self, _: u64) -> bool {
        false
    }
}

/// The memory without the mappings, for the steps that do not ask what is mapped.
pub(super) struct UserMemory<'a> {
    pub(super) reader: Reader<'a>,
    /// The last address that could not be read, or 0. A deferred callchain has it paged in.
    pub(super) unreadable_address: u64,
}

impl UserMemory<'_> {
    /// Does not set `unreadable_address`, since only the stack is worth waiting for.
    #[inline]
    pub(super) fn read_code(&self, address: u64) -> Option<u64> {
        match self.reader {
            Reader::Own(reader) => reader.read_u64(address as usize),
            Reader::Remote(reader) => reader.read_u64(address as usize),
        }
    }

    /// Returns the byte before `address`.
    #[cold]
    pub(super) fn byte_before(&self, address: u64) -> Option<u8> {
        let address = address.wrapping_sub(1);
        let bytes = self.read_code(address & !7)?.to_ne_bytes();
        bytes.get(address as usize % bytes.len()).copied()
    }
}

impl Memory for UserMemory<'_> {
    #[inline]
    fn read(&mut self, address: u64) -> Option<u64> {
        let word = self.read_code(address);
        if word.is_none() {
            self.unreadable_address = address;
        }
        word
    }

    /// Without the mappings, any page that can be read may be code.
    fn is_code(&mut self, address: u64) -> bool {
        self.read_code(address & !7).is_some()
    }
}

pub(super) struct Process<'a> {
    pub(super) locator: Locator<'a>,
    pub(super) memory: UserMemory<'a>,
    /// A number that no other address space has.
    pub(super) mm_serial: u64,
    /// `u64::MAX` if there is none.
    pub(super) uretprobe_trampoline: u64,
    /// `None` in a sample.
    pub(super) target: Option<&'a Target<'a>>,
}

impl Process<'_> {
    /// Reads code from its file. A task that has slept for long may have none of it mapped.
    #[cold]
    fn read_unmapped_code(&mut self, address: u64) -> Option<u64> {
        let target = self.target?;
        let word = self.locator.with_vma(address, |vma, _| {
            // The process may have its own copy of a page that it can write.
            if vma.flags() & (flags::EXEC | flags::WRITE) != flags::EXEC {
                return None;
            }
            target.read_file(vma, address.wrapping_add(vma::bias(vma)))
        });
        word.ok()?
    }
}

impl Memory for Process<'_> {
    #[inline]
    fn read(&mut self, address: u64) -> Option<u64> {
        let word = self.memory.read(address);
        word.or_else(|| self.read_unmapped_code(address))
    }

    fn is_code(&mut self, address: u64) -> bool {
        match mapping_with_cached_id(&mut self.locator, address) {
            Ok(mapping) => mapping.executable,
            Err(RawReason::Unmapped) => false,
            Err(_) => self.memory.is_code(address),
        }
    }

    fn is_uretprobe_trampoline(&self, address: u64) -> bool {
        address == self.uretprobe_trampoline
    }
}
