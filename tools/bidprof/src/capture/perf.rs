// SPDX-License-Identifier: GPL-2.0

//! perf events, and the ring that the kernel writes their records to.

use std::ffi::c_void;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::ptr;
use std::slice;
use std::sync::atomic::{AtomicU64, Ordering};

use libbpf_sys::{perf_event_attr, perf_event_mmap_page};
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};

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
    let fd = unsafe {
        libc::syscall(
            libc::SYS_perf_event_open,
            &mut attributes,
            -1,
            cpu,
            -1,
            flags,
        )
    };
    if fd < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: The descriptor is new, so nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd as i32) })
}

/// Sends the records of `event` to the ring of another one on the same CPU.
pub fn redirect(event: &OwnedFd, ring: &Ring) -> io::Result<()> {
    const PERF_EVENT_IOC_SET_OUTPUT: rustix::ioctl::Opcode = rustix::ioctl::opcode::none(b'$', 5);
    // SAFETY: Both descriptors are open, and the request takes only a number.
    match unsafe {
        libc::ioctl(
            event.as_raw_fd(),
            PERF_EVENT_IOC_SET_OUTPUT as _,
            ring.event.as_raw_fd(),
        )
    } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// # Invariants
///
/// `base` is the event's shared mapping: one control page of `page` bytes, then `size` bytes of
/// data, a power of two. Between the tail and the head lie whole records, each aligned to 8
/// bytes, and the kernel leaves them alone until the tail has passed.
pub struct Ring {
    event: OwnedFd,
    base: *mut c_void,
    page: usize,
    size: usize,
}

impl Ring {
    pub fn map(event: OwnedFd, size: usize) -> io::Result<Self> {
        let page = rustix::param::page_size();
        let size = size.max(page).next_power_of_two();
        let protection = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: The kernel chooses the address, so no memory in use is replaced.
        let base = unsafe {
            mmap(
                ptr::null_mut(),
                page + size,
                protection,
                MapFlags::SHARED,
                &event,
                0,
            )
        }?;
        Ok(Self {
            event,
            base,
            page,
            size,
        })
    }

    fn head_and_tail(&self) -> (&AtomicU64, &AtomicU64) {
        let control = self.base.cast::<perf_event_mmap_page>();
        // SAFETY: The control page is mapped while `self` lives. Both fields are aligned, and
        // the kernel accesses them only atomically.
        unsafe {
            (
                AtomicU64::from_ptr(&raw mut (*control).data_head),
                AtomicU64::from_ptr(&raw mut (*control).data_tail),
            )
        }
    }

    /// The oldest record, in two parts, of which the second is empty unless it wraps.
    fn oldest(&self) -> Option<(&[u8], &[u8])> {
        let (head, tail) = self.head_and_tail();
        let tail = tail.load(Ordering::Relaxed);
        if head.load(Ordering::Acquire) == tail {
            return None;
        }
        let start = tail as usize & (self.size - 1);
        // SAFETY: A whole record is at the tail. Its header of 8 bytes is aligned, so it does
        // not wrap, and ends with the record's length. Both parts lie within the data. The tail
        // moves only through `&mut self`, so they stay unchanged while they are borrowed.
        unsafe {
            let data = self.base.cast::<u8>().add(self.page);
            let length = usize::from(data.add(start + 6).cast::<u16>().read());
            let first = length.min(self.size - start);
            Some((
                slice::from_raw_parts(data.add(start), first),
                slice::from_raw_parts(data, length - first),
            ))
        }
    }

    /// Shows the oldest record to `look`, and leaves it in the ring.
    pub fn peek<T>(&self, look: impl FnOnce(&[u8]) -> T) -> Option<T> {
        let (first, second) = self.oldest()?;
        if second.is_empty() {
            return Some(look(first));
        }
        Some(look(&[first, second].concat()))
    }

    pub fn discard_oldest(&mut self) {
        if let Some((first, second)) = self.oldest() {
            let length = (first.len() + second.len()) as u64;
            self.head_and_tail().1.fetch_add(length, Ordering::Release);
        }
    }
}

impl AsFd for Ring {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.event.as_fd()
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        // SAFETY: This is the whole mapping, and no borrow of it outlives `self`.
        let _ = unsafe { munmap(self.base, self.page + self.size) };
    }
}
