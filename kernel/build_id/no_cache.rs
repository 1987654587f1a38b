// SPDX-License-Identifier: GPL-2.0

//! The cache without `CONFIG_INODE_BUILD_ID`: it holds nothing, and permits no fill.

use crate::{
    file::source::IdOrFlaw,
    stats::{
        CacheEvent,
        Stats, //
    },
};
use kernel::{
    fs::{
        page_cache::PageCacheReader,
        Inode, //
    },
    prelude::*,
    sync::rcu,
};

pub(crate) struct Cache;

pub(crate) enum Permit {}

impl Cache {
    pub(crate) fn new(_memory_pages: usize) -> Result<Self> {
        Ok(Self)
    }

    pub(crate) fn get(&self, _: &Inode, _: &rcu::Guard) -> Option<&IdOrFlaw> {
        None
    }

    pub(crate) fn generation(&self) -> usize {
        0
    }

    pub(crate) fn begin_fill(&self, _: &Inode) -> Option<Permit> {
        None
    }

    pub(crate) fn fill_later(&self, _: &Inode) {}

    pub(crate) fn sizes(&self) -> [(&'static str, usize); 0] {
        []
    }
}

impl Permit {
    pub(crate) fn publish(self, _: &Stats, _: &PageCacheReader<'_>, _: IdOrFlaw, _: CacheEvent) {
        match self {}
    }
}
