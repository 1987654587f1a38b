// SPDX-License-Identifier: GPL-2.0

//! The cache in a kernel that is built without one: it holds nothing, and permits no fill.

use super::source::ParsedId;
use crate::stats::CacheEvent;
use kernel::{
    fs::{
        page_cache::PageCacheReader,
        Inode, //
    },
    prelude::*,
    sync::rcu,
};

pub(super) fn init(_memory_pages: usize) -> Result {
    Ok(())
}

pub(super) fn get<'a>(_: &Inode, _: &'a rcu::Guard) -> Option<&'a ParsedId> {
    None
}

pub(super) fn begin_fill(_: &Inode) -> Option<FillPermit> {
    None
}

pub(super) fn fill_later(_: &Inode) {}

pub(super) enum FillPermit {}

impl FillPermit {
    pub(super) fn insert(self, _: &PageCacheReader<'_>, _: ParsedId, _: CacheEvent) {
        match self {}
    }
}
