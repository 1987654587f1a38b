// SPDX-License-Identifier: GPL-2.0

//! Writes a file from a thread of its own, so that a slow disk or pipe costs no samples.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::panic::resume_unwind;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

const MAX_BACKLOG: usize = 64 << 20;

/// Where a sink's bytes go. Every method is called in the sink's thread.
pub trait Destination: Send + 'static {
    fn open(&mut self) -> io::Result<File>;

    /// Called when the disk is full. Returns whether to try again.
    fn make_room(&mut self) -> bool {
        false
    }

    /// Called when the file is whole and on the disk.
    fn close(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Destination for File {
    fn open(&mut self) -> io::Result<File> {
        self.try_clone()
    }
}

pub type SinkThread = JoinHandle<io::Result<()>>;

/// An error of the thread is returned by a later write.
pub struct Sink {
    chunks: mpsc::Sender<Vec<u8>>,
    /// The bytes that the thread has yet to write.
    backlog: Arc<AtomicUsize>,
    /// `None` once its error has been returned.
    thread: Option<SinkThread>,
}

pub fn join(thread: SinkThread) -> io::Result<()> {
    thread.join().unwrap_or_else(|cause| resume_unwind(cause))
}

/// Repeats `action` as long as it fails for lack of space and `destination` can make room.
fn with_room<D: Destination, T>(
    destination: &mut D,
    mut action: impl FnMut(&mut D) -> io::Result<T>,
) -> io::Result<T> {
    use ErrorKind::{Interrupted, QuotaExceeded, StorageFull};
    loop {
        let result = action(destination);
        match result.as_ref().map_err(io::Error::kind) {
            Err(Interrupted) => {}
            Err(StorageFull | QuotaExceeded) if destination.make_room() => {}
            _ => return result,
        }
    }
}

impl Sink {
    pub fn start(mut destination: impl Destination) -> io::Result<Self> {
        let (chunks, queue) = mpsc::channel::<Vec<u8>>();
        let backlog = Arc::new(AtomicUsize::new(0));
        let unwritten = backlog.clone();
        let thread = thread::Builder::new().spawn(move || {
            let mut file = with_room(&mut destination, Destination::open)?;
            for chunk in queue {
                // Not `write_all`, which cannot resume a partial write once there is room.
                let mut rest = &chunk[..];
                while !rest.is_empty() {
                    match with_room(&mut destination, |_| file.write(rest))? {
                        0 => return Err(ErrorKind::WriteZero.into()),
                        written => rest = &rest[written..],
                    }
                }
                unwritten.fetch_sub(chunk.len(), Ordering::Relaxed);
            }
            // Some file systems report a full disk only now.
            if file.metadata()?.is_file() {
                file.sync_data()?;
            }
            // Unlock the file before a pusher can see it.
            drop(file);
            destination.close()
        })?;
        Ok(Self {
            chunks,
            backlog,
            thread: Some(thread),
        })
    }

    fn take_thread(&mut self) -> io::Result<SinkThread> {
        let thread = self.thread.take();
        thread.ok_or_else(|| io::Error::other("an earlier write failed"))
    }

    /// Returns the thread, which goes on until all bytes are on the disk.
    pub fn close(mut self) -> io::Result<SinkThread> {
        self.take_thread()
    }
}

impl Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.backlog.fetch_add(bytes.len(), Ordering::Relaxed) > MAX_BACKLOG {
            let message = format!("{} MiB are waiting to be written", MAX_BACKLOG >> 20);
            return Err(io::Error::other(message));
        }
        match self.chunks.send(bytes.to_vec()) {
            Ok(()) => Ok(bytes.len()),
            Err(_) => join(self.take_thread()?).map(|()| 0),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
