// SPDX-License-Identifier: GPL-2.0

//! The files in `/sys/kernel/debug/build_id/`.
//!
//! Context: a task, which may sleep.

use crate::{
    counter::Counter,
    error::RawReason,
    service::Service,
    stats::{
        CacheEvent,
        Event,
        HeldBy,
        Origin, //
    },
};
use kernel::{
    debugfs::{
        Reader,
        Scope,
        Writer, //
    },
    fmt::{
        self,
        Formatter, //
    },
    prelude::*,
    uaccess::UserSliceReader,
};

struct StatsFile(&'static Service);

impl StatsFile {
    fn write_all<C: Counter>(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut counters = C::LABELED.iter();
        counters.try_for_each(|&(counter, label)| write_line(f, label, self.0.stats.sum(counter)))
    }
}

fn write_line(f: &mut Formatter<'_>, label: &str, value: usize) -> fmt::Result {
    writeln!(f, "{label} {value}")
}

impl Writer for StatsFile {
    fn write(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let service = self.0;
        self.write_all::<Event>(f)?;
        let busy = service.unlocks.busy();
        write_line(
            f,
            "slots_busy",
            busy.saturating_add(service.folio_puts.busy()),
        )?;
        self.write_all::<HeldBy>(f)?;
        self.write_all::<Origin>(f)?;
        self.write_all::<RawReason>(f)?;
        if cfg!(CONFIG_INODE_BUILD_ID) {
            self.write_all::<CacheEvent>(f)?;
        }
        for (label, value) in service.cache.sizes() {
            write_line(f, label, value)?;
        }
        #[cfg(CONFIG_UNWIND_USER_EH_FRAME)]
        for (label, value) in crate::unwind::Unwinder::get()
            .into_iter()
            .flat_map(|unwinder| unwinder.stats())
        {
            write_line(f, label, value)?;
        }
        Ok(())
    }
}

struct VmaLockFile(&'static Service);

impl Writer for VmaLockFile {
    fn write(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(if self.0.vma_lock() { "1\n" } else { "0\n" })
    }
}

impl Reader for VmaLockFile {
    fn read_from_slice(&self, reader: &mut UserSliceReader) -> Result {
        let mut text = [0; 24];
        let text = text.get_mut(..reader.len()).ok_or(EINVAL)?;
        reader.read_slice(text)?;
        match text.trim_ascii() {
            b"0" => self.0.set_vma_lock(false),
            b"1" => self.0.set_vma_lock(true),
            _ => return Err(EINVAL),
        }
        Ok(())
    }
}

pub(crate) fn create(service: &'static Service) -> Result {
    let files = (StatsFile(service), VmaLockFile(service));
    let dir = Scope::dir(files, c"build_id", |(stats, vma_lock), dir| {
        dir.read_only_file(c"stats", stats);
        dir.read_write_file(c"vma_lock", vma_lock);
    });
    // Dropping it would remove the directory.
    core::mem::forget(KBox::pin_init(dir, GFP_KERNEL)?);
    Ok(())
}
