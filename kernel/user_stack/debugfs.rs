// SPDX-License-Identifier: GPL-2.0

//! The files in `/sys/kernel/debug/build_id/`.
//!
//! Context: a task, which may sleep.

use crate::{
    build_id, content,
    counter::Counter,
    raw_reason::RawReason,
    stats::{
        self,
        Event,
        IdSource,
        LockUsed, //
    },
    vma,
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
    sync::atomic::Relaxed,
    uaccess::UserSliceReader,
};

struct StatsFile;

fn write_counters<C: Counter>(f: &mut Formatter<'_>) -> fmt::Result {
    let mut counters = C::LABELED.iter();
    counters.try_for_each(|&(counter, label)| write_lines(f, &[(label, stats::sum(counter))]))
}

fn write_lines(f: &mut Formatter<'_>, lines: &[(&str, usize)]) -> fmt::Result {
    lines
        .iter()
        .try_for_each(|(label, value)| writeln!(f, "{label} {value}"))
}

impl Writer for StatsFile {
    fn write(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write_counters::<Event>(f)?;
        let busy = build_id::busy_slots().saturating_add(content::resident::busy_slots());
        write_lines(f, &[("slots_busy", busy)])?;
        write_counters::<LockUsed>(f)?;
        write_counters::<IdSource>(f)?;
        write_counters::<RawReason>(f)?;
        #[cfg(CONFIG_INODE_BUILD_ID)]
        {
            write_counters::<stats::CacheEvent>(f)?;
            write_lines(f, &content::reader::gauges())?;
            write_lines(f, &build_id::cache::gauges())?;
        }
        #[cfg(CONFIG_UNWIND_USER_EH_FRAME)]
        {
            write_counters::<crate::unwind::UnwindEvent>(f)?;
            write_counters::<crate::unwind::StopReason>(f)?;
            write_lines(f, &crate::unwind::gauges())?;
        }
        Ok(())
    }
}

struct VmaLockFile;

impl Writer for VmaLockFile {
    fn write(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(if vma::USE_VMA_LOCK.load(Relaxed) {
            "1\n"
        } else {
            "0\n"
        })
    }
}

impl Reader for VmaLockFile {
    fn read_from_slice(&self, reader: &mut UserSliceReader) -> Result {
        let mut text = [0; 24];
        let text = text.get_mut(..reader.len()).ok_or(EINVAL)?;
        reader.read_slice(text)?;
        match text.trim_ascii() {
            b"0" => vma::USE_VMA_LOCK.store(false, Relaxed),
            b"1" => vma::USE_VMA_LOCK.store(true, Relaxed),
            _ => return Err(EINVAL),
        }
        Ok(())
    }
}

pub(crate) fn init() -> Result {
    let dir = Scope::dir(
        (StatsFile, VmaLockFile),
        c"build_id",
        |(stats, vma_lock), dir| {
            dir.read_only_file(c"stats", stats);
            dir.read_write_file(c"vma_lock", vma_lock);
        },
    );
    // Dropping it would remove the directory.
    core::mem::forget(KBox::pin_init(dir, GFP_KERNEL)?);
    Ok(())
}
