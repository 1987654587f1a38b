// SPDX-License-Identifier: GPL-2.0

//! Every file that a recorded process has mapped, and which ID it has.
//!
//! A file is opened as soon as its mapping is reported, since it may be deleted the next moment.
//! It goes into the recording and the store with its first sample. One that is never sampled is
//! closed when the last process that mapped it has gone.

use std::cell::Cell;
use std::fs::File;
use std::rc::{Rc, Weak};

use bidprof_format::{BuildId, Object, ObjectKind};
use foldhash::HashMap;

use super::elf::{self, Elf};
use super::mapped_file::{Finder, MappedFile};
use super::store::Keeper;
use crate::capture::events::PaddedId;
use crate::procfs::{self, Backing, Mapping};

/// An index into `Binaries::list`.
pub type BinaryIndex = usize;
/// Code that no file holds, such as a JIT's.
pub const ANONYMOUS: BinaryIndex = 0;

type OpenFile = Cell<Option<File>>;

/// A binary as one mapping holds it.
#[derive(Clone)]
pub struct Held {
    pub binary: BinaryIndex,
    _file: Option<Rc<OpenFile>>,
}

struct Binary {
    object: Object,
    sampled: bool,
    file: Weak<OpenFile>,
    /// Its file has served its purpose.
    settled: bool,
}

pub struct Binaries {
    list: Vec<Binary>,
    by_id: HashMap<BuildId, BinaryIndex>,
    by_padded_id: HashMap<PaddedId, BinaryIndex>,
    /// Files with no build ID, by the `Elf` that `Finder` read. Holding it keeps the key unique.
    by_reading: HashMap<*const Elf, (Rc<Elf>, BinaryIndex)>,
    /// Files that could not be opened, by path.
    unidentified: HashMap<Vec<u8>, BinaryIndex>,
    native_vdso: Option<BinaryIndex>,
    finder: Finder,
    keeper: Option<Keeper>,
}

/// Linkers make IDs of 8, 16 or 20 bytes.
fn unpad(id: &PaddedId) -> BuildId {
    let ends_at = |&length: &usize| id[length..].iter().all(|&byte| byte == 0);
    let length = [8, 16].into_iter().find(ends_at).unwrap_or(id.len());
    BuildId::new(&id[..length]).expect("8 to 20 bytes make an ID")
}

impl Binaries {
    pub fn new(keeper: Option<Keeper>) -> Self {
        let mut binaries = Self {
            list: Vec::new(),
            by_id: HashMap::default(),
            by_padded_id: HashMap::default(),
            by_reading: HashMap::default(),
            unidentified: HashMap::default(),
            native_vdso: None,
            finder: Finder::default(),
            keeper,
        };
        binaries.add(Object::new(ObjectKind::Anonymous, None, b"[anon]"));
        binaries
    }

    fn add(&mut self, object: Object) -> BinaryIndex {
        self.list.push(Binary {
            object,
            sampled: false,
            file: Weak::new(),
            settled: false,
        });
        self.list.len() - 1
    }

    fn with_id(&mut self, id: &BuildId, path: &[u8]) -> BinaryIndex {
        if let Some(&index) = self.by_id.get(id) {
            return index;
        }
        let index = self.add(Object::new(ObjectKind::File, Some(id.clone()), path));
        self.by_id.insert(id.clone(), index);
        let mut padded = PaddedId::default();
        if let Some(start) = padded.get_mut(..id.as_bytes().len()) {
            start.copy_from_slice(id.as_bytes());
            self.by_padded_id.insert(padded, index);
        }
        index
    }

    /// The binary of a valid frame.
    pub fn of_frame(&mut self, id: &PaddedId) -> BinaryIndex {
        match self.by_padded_id.get(id) {
            Some(&index) => index,
            None => self.with_id(&unpad(id), b""),
        }
    }

    /// False for the offsets that a stock kernel makes of junk return addresses.
    pub fn may_have_code_at(&self, binary: BinaryIndex, offset: u64) -> bool {
        match &self.list[binary].object.segments[..] {
            [] => offset < 1 << 40,
            // A return address can be just past the end.
            segments => segments.iter().any(|segment| {
                let distance = offset.checked_sub(segment.offset);
                distance.is_some_and(|distance| distance <= segment.size)
            }),
        }
    }

    pub fn of_mapping(&mut self, pid: u32, parent: u32, mapping: &Mapping) -> Held {
        let (binary, file) = if mapping.path == procfs::VDSO {
            (self.vdso(pid, mapping).unwrap_or(ANONYMOUS), None)
        } else if mapping.has_file() {
            self.file(pid, parent, mapping)
        } else {
            (ANONYMOUS, None)
        };
        if binary != ANONYMOUS {
            let object = &mut self.list[binary].object;
            let lowest = object.mapped_offset.unwrap_or(u64::MAX);
            object.mapped_offset = Some(lowest.min(mapping.offset));
        }
        Held {
            binary,
            _file: file,
        }
    }

    fn vdso(&mut self, pid: u32, mapping: &Mapping) -> Option<BinaryIndex> {
        let image = match (mapping.is_native(), self.native_vdso) {
            (true, Some(index)) => return Some(index),
            (true, None) => procfs::own_vdso().ok()?,
            (false, _) => mapping.read(pid).ok()?,
        };
        let elf = Elf::parse(&*image).ok()?;
        let index = self.with_id(&elf.id?, procfs::VDSO);
        let object = &mut self.list[index].object;
        (object.segments, object.image) = (elf.segments, image);
        if mapping.is_native() {
            self.native_vdso = Some(index);
        }
        Some(index)
    }

    fn file(
        &mut self,
        pid: u32,
        parent: u32,
        mapping: &Mapping,
    ) -> (BinaryIndex, Option<Rc<OpenFile>>) {
        let path = &mapping.path;
        let named = match &mapping.backing {
            Backing::Id(id) => Some(self.with_id(id, path)),
            Backing::Inode(_) => None,
        };
        if let Some(index) = named.filter(|&index| !self.list[index].wants_file()) {
            return (index, self.list[index].file.upgrade());
        }
        let Some(MappedFile { file, elf }) = self.finder.find(pid, parent, mapping) else {
            return (named.unwrap_or_else(|| self.without_file(path)), None);
        };

        let index = match &elf.id {
            Some(id) => self.with_id(id, path),
            None => self.without_id(&elf, path),
        };
        let binary = &mut self.list[index];
        if !binary.wants_file() {
            return (index, binary.file.upgrade());
        }
        let file = Rc::new(Cell::new(Some(file)));
        binary.file = Rc::downgrade(&file);
        binary.object.segments.clone_from(&elf.segments);
        (index, Some(file))
    }

    fn without_id(&mut self, elf: &Rc<Elf>, path: &[u8]) -> BinaryIndex {
        if let Some((_, index)) = self.by_reading.get(&Rc::as_ptr(elf)) {
            return *index;
        }
        let index = self.add(Object::new(ObjectKind::HashedFile, None, path));
        self.by_reading
            .insert(Rc::as_ptr(elf), (elf.clone(), index));
        index
    }

    fn without_file(&mut self, path: &[u8]) -> BinaryIndex {
        if let Some(&index) = self.unidentified.get(path) {
            return index;
        }
        let index = self.add(Object::new(ObjectKind::File, None, path));
        self.unidentified.insert(path.to_vec(), index);
        index
    }

    /// Whether a binary was sampled without its file, which has turned up since.
    pub fn has_late_file(&self, index: BinaryIndex) -> bool {
        let binary = &self.list[index];
        binary.sampled && !binary.settled && !binary.wants_file()
    }

    /// Notes a sample in a binary. Returns what the recording does not know of it yet.
    pub fn sampled(&mut self, index: BinaryIndex) -> Option<&Object> {
        let binary = &mut self.list[index];
        let file = binary.file.upgrade().and_then(|file| file.take());
        if binary.sampled && file.is_none() {
            return None;
        }

        let object = &mut binary.object;
        if let (ObjectKind::HashedFile, Some(file)) = (object.kind, &file) {
            object.id = elf::content_id(file).ok();
        }
        binary.sampled = true;
        binary.settled = file.is_some();
        if let (Some(keeper), Some(id), Some(file)) = (&self.keeper, &object.id, file) {
            keeper.keep(id.clone(), file, &object.path);
        }
        Some(object)
    }

    /// Waits for the store. Returns its failures.
    pub fn close(self) -> Vec<anyhow::Error> {
        self.keeper.map(Keeper::finish).unwrap_or_default()
    }
}

impl Binary {
    fn wants_file(&self) -> bool {
        !self.settled && self.file.strong_count() == 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_padded_id_finds_its_true_length() {
        let mut binaries = Binaries::new(None);
        let mut padded = PaddedId::default();
        padded[..5].copy_from_slice(b"short");
        assert_eq!(unpad(&padded).as_bytes(), b"short\0\0\0");
        let known = binaries.with_id(&BuildId::new(b"short").unwrap(), b"/x");
        assert_eq!(binaries.of_frame(&padded), known);

        padded[16] = 1;
        assert_eq!(unpad(&padded).as_bytes(), padded);
        assert_ne!(binaries.of_frame(&padded), known);
    }
}
