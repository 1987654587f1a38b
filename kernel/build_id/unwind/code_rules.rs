// SPDX-License-Identifier: GPL-2.0

//! One CPU's cache of what [`analyze`](super::code::analyze) has found.
//!
//! Context: any, except for [`CodeRules::new`].

use super::{
    code::CodeRule,
    rules::{
        allocate,
        pick, //
    },
};
use crate::clock::Tick;
use kernel::{
    bindings,
    prelude::*, //
};

const WAYS: usize = 4;

/// Whose code was read.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Owner {
    Nobody,
    /// The file with this number in the [`RuleTable`](super::rules::RuleTable).
    File(u32),
    /// An address space, in the second with this number.
    Process(u32),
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

    pub(super) fn in_file(number: u32, offset: u64, is_return_address: bool) -> Self {
        Self::new(Owner::File(number), offset, is_return_address, 0)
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
        let mix = |sum: u64, word: u64| {
            (sum ^ word)
                .wrapping_mul(0xff51_afd7_ed55_8ccd)
                .rotate_left(31)
        };
        let fingerprint = [serial, before, after].into_iter().fold(0, mix);
        Self::new(
            Owner::Process(second as u32),
            pc,
            is_return_address,
            fingerprint,
        )
    }
}

/// The newest of each set comes first.
pub(super) struct CodeRules(KVVec<[(CodeKey, CodeRule); WAYS]>);

impl CodeRules {
    pub(super) const EMPTY: Self = Self(KVVec::new());
    const UNUSED: (CodeKey, CodeRule) = (CodeKey::NONE, CodeRule::UNKNOWN);

    /// May sleep.
    pub(super) fn new(bytes: usize) -> Result<Self> {
        allocate(bytes, [Self::UNUSED; WAYS]).map(Self)
    }

    pub(super) fn clear(&mut self) {
        self.0.as_flattened_mut().fill(Self::UNUSED);
    }

    pub(super) fn get(&mut self, key: &CodeKey) -> Option<CodeRule> {
        let mut set = pick(&mut self.0, key.pc)?.iter();
        set.find(|(other, _)| other == key).map(|&(_, rule)| rule)
    }

    pub(super) fn insert(&mut self, key: CodeKey, rule: CodeRule) {
        let mut moving = (key, rule);
        for entry in pick(&mut self.0, key.pc).into_iter().flatten() {
            moving = core::mem::replace(entry, moving);
        }
    }
}
