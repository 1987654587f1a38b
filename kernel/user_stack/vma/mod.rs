// SPDX-License-Identifier: GPL-2.0

//! What is mapped at an address. Start at [`Locator`].

mod backing;
mod cache;
mod irq_storm;
mod locator;
mod mapping;
mod ranges;
pub(crate) mod vdso;

pub(crate) use {
    backing::{
        bias,
        Backing, //
    },
    locator::{
        init,
        own_mm,
        Locator,
        UnlockSlots,
        USE_VMA_LOCK, //
    },
    mapping::{
        FileId,
        Mapping,
        Resolution,
        StatusAndId, //
    },
};

/// The memory that the caches of VMAs take on each CPU.
#[cfg(CONFIG_UNWIND_USER_EH_FRAME)]
pub(crate) const BYTES_PER_CPU: usize = size_of::<locator::CpuState>();
