// SPDX-License-Identifier: GPL-2.0

//! One CPU's cache of what [`analyze`](super::code::analyze) has found.
//!
//! Context: any, except for [`CodeCache::new`].

use super::{
    cache_sets::CacheSets,
    code::CodeRule, //
};
use crate::clock::Tick;
use kernel::{
    bindings,
    hash,
    prelude::*, //
};

/// Stands for one state of one file's content, on one CPU. It is not used again.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct ContentSerial(pub(super) u32);

/// Whose code was read.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Owner {
    Nobody,
    File(ContentSerial),
    /// Memory of a process, as it was during this second since boot.
    Process {
        second: u32,
    },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct CodeKey {
    owner: Owner,
    /// A file offset or an address, with [`RETURN_ADDRESS`].
    pc: u64,
    /// For a process: its serial number, mixed with the code around `pc`.
    fingerprint: u64,
}

/// No user address and no file offset has this bit.
const RETURN_ADDRESS: u64 = 1 << 63;

impl CodeKey {
    const NONE: Self = Self::new(Owner::Nobody, 0, false, 0);

    const fn new(owner: Owner, pc: u64, is_return_address: bool, fingerprint: u64) -> Self {
        Self {
            owner,
            pc: pc | if is_return_address { RETURN_ADDRESS } else { 0 },
            fingerprint,
        }
    }

    pub(super) fn in_file(content: ContentSerial, offset: u64, is_return_address: bool) -> Self {
        Self::new(Owner::File(content), offset, is_return_address, 0)
    }

    /// Nothing tells when generated code is replaced. So its rule lasts a second at most, and only
    /// while the words before and after `pc` stay.
    pub(super) fn in_process(
        serial: u64,
        pc: u64,
        is_return_address: bool,
        [before, after]: [u64; 2],
    ) -> Self {
        let second = Tick::now().0 / bindings::CONFIG_HZ as usize;
        let mix = |sum: u64, word: u64| hash::mix(sum ^ word).rotate_left(31);
        let fingerprint = [serial, before, after].into_iter().fold(0, mix);
        Self::new(
            Owner::Process {
                second: second as u32,
            },
            pc,
            is_return_address,
            fingerprint,
        )
    }
}

pub(super) struct CodeCache(CacheSets<(CodeKey, CodeRule), 4>);

impl CodeCache {
    const UNUSED: (CodeKey, CodeRule) = (CodeKey::NONE, CodeRule::UNKNOWN);

    /// May sleep.
    pub(super) fn new(bytes: usize) -> Result<Self> {
        CacheSets::new(bytes, Self::UNUSED).map(Self)
    }

    pub(super) fn clear(&mut self) {
        self.0.fill(Self::UNUSED);
    }

    pub(super) fn get(&mut self, key: &CodeKey) -> Option<CodeRule> {
        let mut set = self.0.set(key.pc)?.iter();
        set.find(|(other, _)| other == key).map(|&(_, rule)| rule)
    }

    pub(super) fn insert(&mut self, key: CodeKey, rule: CodeRule) {
        self.0.insert(key.pc, (key, rule));
    }
}
