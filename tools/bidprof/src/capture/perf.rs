// SPDX-License-Identifier: GPL-2.0

//! perf events, and the ring that the kernel writes their records to.

use std::borrow::Cow;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::slice;
use std::sync::atomic::{AtomicU64, Ordering};

use libbpf_sys::{perf_event_attr, perf_event_mmap_page};
use libc::{SYS_perf_event_open, syscall};
use memmap2::{MmapOptions, MmapRaw};
use rustix::param::page_size;

pub fn online_cpus() -> u32 {
    // SAFETY: `sysconf` has no preconditions.
    unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) }.max(1) as u32
}

pub fn attributes(kind: u32, config: u32) -> perf_event_attr {
    perf_event_attr {
        type_: kind,
        size: size_of::<perf_event_attr>() as u32,
        config: config.into(),
        ..Default::default()
    }
}

/// Opens an event for all that runs on `cpu`.
pub fn open(attributes: &perf_event_attr, cpu: u32) -> io::Result<OwnedFd> {
    // The kernel writes its own size back if it finds this one too large.
    let mut attributes = *attributes;
    let flags = libc::c_ulong::from(libbpf_sys::PERF_FLAG_FD_CLOEXEC);
    // SAFETY: `attributes` is valid for reads and writes, and states its own size.
    let fd = unsafe { syscall(SYS_perf_event_open, &mut attributes, -1, cpu, -1, flags) };
    if fd < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: The descriptor is new, so nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd as i32) })
}

/// # Invariants
///
/// `memory` is the event's shared mapping: one control page, then the data, whose size is a power
/// of two. Between the tail and the head lie whole records, each aligned to 8 bytes. The kernel
/// leaves a record alone until the tail has passed it.
pub struct PerfRing {
    pub event: OwnedFd,
    memory: MmapRaw,
}

impl PerfRing {
    pub fn map(event: OwnedFd, size: usize) -> io::Result<Self> {
        let length = page_size() + size.max(page_size()).next_power_of_two();
        let memory = MmapOptions::new().len(length).map_raw(&event)?;
        Ok(Self { event, memory })
    }

    /// Makes `other`, an event on the same CPU, write its records to this ring too.
    pub fn share_with(&self, other: &OwnedFd) -> io::Result<()> {
        const PERF_EVENT_IOC_SET_OUTPUT: u32 = rustix::ioctl::opcode::none(b'$', 5);
        let ring = self.event.as_raw_fd();
        // SAFETY: Both descriptors are open, and the request takes only a number.
        match unsafe { libc::ioctl(other.as_raw_fd(), PERF_EVENT_IOC_SET_OUTPUT as _, ring) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }

    fn head_and_tail(&self) -> (&AtomicU64, &AtomicU64) {
        let control = self.memory.as_mut_ptr().cast::<perf_event_mmap_page>();
        // SAFETY: The control page is mapped while `self` lives. Both fields are aligned, and
        // the kernel accesses them only atomically.
        unsafe {
            let head = AtomicU64::from_ptr(&raw mut (*control).data_head);
            (head, AtomicU64::from_ptr(&raw mut (*control).data_tail))
        }
    }

    /// Returns the oldest record, and leaves it in the ring.
    pub fn oldest(&self) -> Option<Cow<'_, [u8]>> {
        let (head, tail) = self.head_and_tail();
        let tail = tail.load(Ordering::Relaxed);
        if head.load(Ordering::Acquire) == tail {
            return None;
        }
        let size = self.memory.len() - page_size();
        let start = tail as usize & (size - 1);
        // SAFETY: A whole record is at the tail. Its header of 8 bytes is aligned, so it does
        // not wrap, and ends with the record's length. Both slices lie within the data. The tail
        // moves only through `&mut self`, so they stay unchanged while they are borrowed.
        unsafe {
            let data = self.memory.as_ptr().add(page_size());
            let length = usize::from(data.add(start + 6).cast::<u16>().read());
            let first = slice::from_raw_parts(data.add(start), length.min(size - start));
            match slice::from_raw_parts(data, length - first.len()) {
                [] => Some(first.into()),
                wrapped => Some([first, wrapped].concat().into()),
            }
        }
    }

    /// Removes the oldest record, and returns what `parse` makes of it.
    pub fn pop<T>(&mut self, parse: impl FnOnce(&[u8]) -> Option<T>) -> Option<T> {
        let record = self.oldest()?;
        let (parsed, length) = (parse(&record), record.len() as u64);
        let (_, tail) = self.head_and_tail();
        tail.fetch_add(length, Ordering::Release);
        parsed
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use super::*;

    #[test]
    fn a_record_that_wraps_around_comes_in_one_piece() {
        // A file stands in for the perf event.
        let (file, page) = (tempfile::tempfile().unwrap(), page_size() as u64);
        let record = [&[0; 6][..], &16u16.to_ne_bytes(), b"the rest"].concat();
        file.write_all_at(&record[..8], 2 * page - 8).unwrap();
        file.write_all_at(&record[8..], page).unwrap();
        let mut ring = PerfRing::map(file.into(), 1).unwrap();
        let (head, tail) = ring.head_and_tail();
        tail.store(3 * page - 8, Ordering::Relaxed);
        head.store(3 * page + 8, Ordering::Relaxed);
        assert_eq!(ring.pop(|it| Some(it.to_vec())), Some(record));
        assert!(ring.oldest().is_none());
    }
}
