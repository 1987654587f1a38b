// SPDX-License-Identifier: GPL-2.0

//! Writes a file from a thread of its own, so that a slow disk or pipe costs no samples.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

const MAX_BACKLOG: usize = 64 << 20;

/// Where the bytes go. Each step runs in the thread.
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

/// An error shows at a later write.
pub struct Sink {
    chunks: mpsc::Sender<Vec<u8>>,
    backlog: Arc<AtomicUsize>,
    thread: Option<JoinHandle<io::Result<()>>>,
}

/// A sink that takes no more bytes, and whose thread may still be writing.
pub struct Closing(Option<JoinHandle<io::Result<()>>>);

fn outcome(thread: Option<JoinHandle<io::Result<()>>>) -> io::Result<()> {
    let thread = thread.ok_or_else(|| io::Error::other("an earlier write failed"))?;
    thread
        .join()
        .unwrap_or_else(|cause| std::panic::resume_unwind(cause))
}

fn is_disk_full(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded
    )
}

fn open(destination: &mut impl Destination) -> io::Result<File> {
    loop {
        match destination.open() {
            Err(error) if is_disk_full(&error) && destination.make_room() => {}
            opened => return opened,
        }
    }
}

/// Unlike `Write::write_all`, it resumes a partial write once there is room.
fn write_all(
    file: &mut File,
    mut bytes: &[u8],
    destination: &mut impl Destination,
) -> io::Result<()> {
    while !bytes.is_empty() {
        match file.write(bytes) {
            Ok(0) => return Err(ErrorKind::WriteZero.into()),
            Ok(written) => bytes = &bytes[written..],
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) if is_disk_full(&error) && destination.make_room() => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

impl Sink {
    pub fn start(mut destination: impl Destination) -> io::Result<Self> {
        let ((chunks, queue), backlog) =
            (mpsc::channel::<Vec<u8>>(), Arc::new(AtomicUsize::new(0)));
        let unwritten = backlog.clone();
        let thread = thread::Builder::new().spawn(move || {
            let mut file = open(&mut destination)?;
            for chunk in queue {
                write_all(&mut file, &chunk, &mut destination)?;
                unwritten.fetch_sub(chunk.len(), Ordering::Relaxed);
            }
            // Some file systems tell only now that they are full.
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

    pub fn close(self) -> Closing {
        Closing(self.thread)
    }
}

impl Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.backlog.fetch_add(bytes.len(), Ordering::Relaxed) > MAX_BACKLOG {
            return Err(io::Error::other(format!(
                "{} MiB are waiting to be written",
                MAX_BACKLOG >> 20
            )));
        }
        match self.chunks.send(bytes.to_vec()) {
            Ok(()) => Ok(bytes.len()),
            Err(_) => outcome(self.thread.take()).map(|()| 0),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Closing {
    pub fn is_done(&self) -> bool {
        self.0.as_ref().is_none_or(JoinHandle::is_finished)
    }

    pub fn outcome(self) -> io::Result<()> {
        outcome(self.0)
    }
}
