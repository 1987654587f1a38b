// SPDX-License-Identifier: GPL-2.0

//! The code in one process's memory, by address and by build ID.

use std::borrow::Cow;
use std::cell::{Cell, OnceCell};
use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;

use super::binaries::Search;
use crate::capture::events::PaddedId;
use crate::process::address_space::AddressSpace;

/// Real programs have hundreds. Further ones are not known.
const MAX_MAPPINGS: usize = 8192;

/// For each ID, one mapping of each different file that has it.
pub type ById = HashMap<PaddedId, Vec<Arc<Search>>>;

#[derive(Clone, Default)]
pub struct Memory {
    /// `None` is code that no file holds, such as a JIT's.
    pub space: AddressSpace<Option<Arc<Search>>>,
    pub has_generated_code: bool,
    is_resolved: Cell<bool>,
    /// Set at its first use once every search has ended.
    by_id: OnceCell<ById>,
}

/// Some runtimes put their code in a memfd, but one can also hold a program.
pub fn is_generated(mapping: &Option<Arc<Search>>) -> bool {
    mapping.as_ref().is_none_or(|it| {
        it.mapped.mapping.path.starts_with(b"/memfd:") && it.binary().is_none() && it.id().is_none()
    })
}

impl Memory {
    pub fn map(&mut self, addresses: Range<u64>, offset: u64, search: Option<Arc<Search>>) {
        self.by_id.take();
        self.is_resolved.set(false);
        self.has_generated_code |= is_generated(&search);
        // Generated code leaves room for files.
        let room = if search.is_some() {
            MAX_MAPPINGS
        } else {
            MAX_MAPPINGS / 2
        };
        match self.space.len() < room {
            true => self.space.map(addresses, offset, search),
            false => self.space.unmap(addresses),
        }
    }

    fn searches(&self) -> impl Iterator<Item = &Arc<Search>> {
        self.space
            .regions()
            .filter_map(|(_, search)| search.as_ref())
    }

    /// False while some mapping's file is still being looked for.
    pub fn is_resolved(&self) -> bool {
        if !self.is_resolved.get() {
            self.is_resolved
                .set(self.searches().all(|it| it.found.get().is_some()));
        }
        self.is_resolved.get()
    }

    pub fn by_id(&self) -> Cow<'_, ById> {
        if !self.is_resolved() {
            return Cow::Owned(self.by_id_so_far());
        }
        Cow::Borrowed(self.by_id.get_or_init(|| self.by_id_so_far()))
    }

    fn by_id_so_far(&self) -> ById {
        let mut by_id = ById::default();
        for search in self.searches() {
            let (id, mut padded) = (search.id().map(|id| id.as_bytes()), PaddedId::default());
            let Some(id) = id.filter(|id| id.len() <= padded.len()) else {
                continue;
            };
            padded[..id.len()].copy_from_slice(id);
            let file = |it: &Search| {
                it.binary()
                    .map(|binary| binary.serial)
                    .ok_or(it.mapped.mapping.inode)
            };
            let files = by_id.entry(padded).or_default();
            if files.iter().all(|other| file(other) != file(search)) {
                files.push(search.clone());
            }
        }
        by_id
    }
}
