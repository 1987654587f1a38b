// SPDX-License-Identifier: GPL-2.0

//! The code in one process's memory, by address and by build ID.
//!
//! A process can load thousands of libraries while it is sampled, so neither a mapping nor a sample
//! may cost time in proportion to the mappings that are there.

use std::cell::RefCell;
use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use super::binaries::FileLookup;
use crate::capture::sample::{PaddedId, UserFrame};
use crate::interpreter::LoadedInterpreter;
use crate::process::address_space::AddressSpace;
use crate::procfs::Mapping;

/// Further mappings are ignored. Real programs have hundreds.
const MAX_MAPPINGS: usize = 8192;
/// With more files of unknown ID than this, `for_stack` returns all mappings, which is cheaper.
const MAX_UNKNOWN_IDS: usize = 256;

#[derive(Clone, Default)]
pub struct ProcessMemory {
    /// `None` stands for code that no file holds, such as a JIT's.
    pub space: AddressSpace<Option<Arc<FileLookup>>>,
    has_generated_code: bool,
    index: RefCell<FileIndex>,
}

/// The start addresses of mapped files. Entries can be out of date, so check each against `space`.
#[derive(Clone, Default)]
struct FileIndex {
    /// A file whose ID is not known yet is under `None`.
    by_id: BTreeSet<(Option<PaddedId>, u64)>,
    /// The mappings whose lookup may still be running, the oldest first.
    pending: VecDeque<u64>,
    /// The mappings of interpreters, as far as `is_resolved` has come.
    interpreters: BTreeSet<u64>,
}

pub struct FileRegion<'a> {
    pub addresses: Range<u64>,
    pub lookup: &'a Arc<FileLookup>,
}

/// Whether a mapping holds generated code. A memfd does, unless it turns out to be an ELF file.
pub fn is_generated(mapping: &Option<Arc<FileLookup>>) -> bool {
    mapping.as_ref().is_none_or(|it| {
        it.mapped.mapping.path.starts_with(b"/memfd:") && it.binary().is_none() && it.id().is_none()
    })
}

impl ProcessMemory {
    pub fn map(&mut self, mapping: &Mapping, lookup: Option<Arc<FileLookup>>) {
        self.has_generated_code |= is_generated(&lookup);
        // Generated code gets only half of the limit, so that it cannot crowd out files.
        let room = MAX_MAPPINGS / if lookup.is_some() { 1 } else { 2 };
        let offset = if mapping.has_file() {
            mapping.offset
        } else {
            0
        };
        let Range { start, end } = mapping.addresses;
        let splits_file = self.file_at(end).is_some_and(|it| it.addresses.start < end);
        if self.space.len() < room {
            self.space.map(start..end, offset, lookup);
        } else {
            self.space.unmap(start..end);
        }
        self.add_to_index(start);
        if splits_file {
            self.add_to_index(end);
        }

        let FileIndex { by_id, pending, .. } = self.index.get_mut();
        if by_id.len().max(pending.len()) > 4 * self.space.len() + 64 {
            self.rebuild_index();
        }
    }

    fn add_to_index(&self, address: u64) {
        if let Some(file) = self.file_at(address) {
            let mut index = self.index.borrow_mut();
            index.by_id.insert((file.lookup.padded_id(), address));
            index.pending.push_back(address);
        }
    }

    fn rebuild_index(&self) {
        self.index.take();
        for (addresses, _) in self.space.regions() {
            self.add_to_index(addresses.start);
        }
    }

    pub fn file_at(&self, address: u64) -> Option<FileRegion<'_>> {
        let (addresses, lookup) = self.space.region(address)?;
        let lookup = lookup.as_ref()?;
        Some(FileRegion { addresses, lookup })
    }

    /// Whether one of the frames is in generated code.
    pub fn has_generated_frame(&self, frames: &[UserFrame]) -> bool {
        let without_id = frames.iter().filter(|it| it.file().is_none());
        let mut mappings = without_id.filter_map(|it| self.space.find(it.instruction()?));
        self.has_generated_code && mappings.any(|(mapping, _)| is_generated(mapping))
    }

    fn indexed_under(&self, id: Option<PaddedId>) -> Vec<u64> {
        let index = self.index.borrow();
        let entries = index.by_id.range((id, 0)..=(id, u64::MAX));
        entries.map(|&(_, address)| address).collect()
    }

    /// False while some mapping's file is still being looked for.
    pub fn is_resolved(&self) -> bool {
        let FileIndex {
            by_id,
            pending,
            interpreters,
        } = &mut *self.index.borrow_mut();
        while let Some(&address) = pending.front() {
            if let Some(FileRegion { lookup, .. }) = self.file_at(address) {
                if lookup.result.get().is_none() {
                    return false;
                }
                by_id.insert((lookup.padded_id(), address));
                interpreters.extend(lookup.interpreter().map(|_| address));
            }
            by_id.remove(&(None, address));
            pending.pop_front();
        }
        true
    }

    /// The interpreter whose evaluator is in the mapping at `address`.
    pub fn interpreter_at(&self, address: u64) -> Option<LoadedInterpreter> {
        let FileRegion { addresses, lookup } = self.file_at(address)?;
        let (_, offset) = self.space.find(addresses.start)?;
        lookup.interpreter_at(&addresses, offset)
    }

    /// If a program has an interpreter and also loads one as a library, its own is the one in use,
    /// and has the lower address.
    pub fn interpreter(&self) -> Option<LoadedInterpreter> {
        self.is_resolved();
        let interpreters = &mut self.index.borrow_mut().interpreters;
        loop {
            if let Some(interpreter) = self.interpreter_at(*interpreters.first()?) {
                return Some(interpreter);
            }
            interpreters.pop_first();
        }
    }

    /// One mapping of each different file that is known to have this ID.
    pub fn files_with_id(&self, id: PaddedId) -> Vec<FileRegion<'_>> {
        let mut addresses = [self.indexed_under(Some(id)), self.indexed_under(None)].concat();
        addresses.sort_unstable();
        let identity = |it: &FileRegion<'_>| {
            let serial = it.lookup.binary().map(|binary| binary.serial);
            serial.ok_or(it.lookup.mapped.mapping.inode)
        };
        let mut files = Vec::new();
        for file in addresses.into_iter().filter_map(|it| self.file_at(it)) {
            let is_new = files.iter().all(|other| identity(other) != identity(&file));
            if is_new && file.lookup.padded_id() == Some(id) {
                files.push(file);
            }
        }
        files
    }

    /// The mappings to keep with a sample: all of them, unless some lookup is still running. In
    /// that case only those that the frames can lie in, so that the sample waits for no other file,
    /// and so that the process's next mapping does not have to copy them all.
    pub fn for_stack(self: &Rc<Self>, frames: &[UserFrame]) -> Rc<Self> {
        if self.is_resolved() {
            return self.clone();
        }
        let (mut addresses, mut ids) = (Vec::new(), BTreeSet::new());
        for frame in frames {
            addresses.extend(frame.instruction());
            let file = frame.instruction().and_then(|it| self.file_at(it));
            let mapped_id = file.and_then(|it| it.lookup.padded_id());
            let id = frame.file().map(|it| it.id);
            ids.extend(id.filter(|&id| mapped_id != Some(id)));
        }
        if !ids.is_empty() {
            let unknown = self.indexed_under(None);
            if unknown.len() > MAX_UNKNOWN_IDS {
                return self.clone();
            }
            addresses.extend(unknown);
            addresses.extend(ids.into_iter().flat_map(|id| self.indexed_under(Some(id))));
        }
        let subset = Self {
            space: self.space.subset(addresses),
            has_generated_code: self.has_generated_code,
            index: RefCell::default(),
        };
        subset.rebuild_index();
        Rc::new(subset)
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use bidprof_format::BuildId;

    use super::*;
    use crate::objects::binaries::Binaries;
    use crate::objects::mapped_file::tests::mapped;
    use crate::warnings::Warnings;

    #[test]
    fn the_index_agrees_with_the_mappings_and_stays_small() {
        let binaries = Binaries::new(None, None, &Warnings::default());
        let (mut memory, mut seed) = (ProcessMemory::default(), 1u64);
        let mut random = |below: u64| {
            seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1);
            (seed >> 33) % below
        };
        for _ in 0..2000 {
            let (mut file, start) = (mapped(Path::new("/")), random(500));
            file.mapping.id = BuildId::new(&[random(30) as u8; 20]);
            file.mapping.addresses = start..start + 1 + random(100);
            memory.map(&file.mapping, binaries.look_up(&file));
            for id in (0..30).map(|it| [it; 20]) {
                let mut lookups = memory.space.regions().flat_map(|(_, lookup)| lookup);
                let is_mapped = lookups.any(|it| it.padded_id() == Some(id));
                assert_eq!(memory.files_with_id(id).len(), usize::from(is_mapped));
            }
            assert!(memory.index.borrow().by_id.len() < 200);
        }
    }
}
