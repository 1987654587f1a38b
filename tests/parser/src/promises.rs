// SPDX-License-Identifier: GPL-2.0

//! What must hold for any bytes at all. The property tests and the fuzzer share these.

use crate::checked_source::{parse, parse_with};
use crate::content::elf::Source;
use crate::notes::{FoundId, NoteError};

/// Whether the ID is the whole descriptor of a GNU build ID note, at the offset claimed.
pub(crate) fn is_in(file: &[u8], found: &FoundId) -> bool {
    let id = found.id.bytes();
    let header = [4, id.len() as u32, 3].map(u32::to_ne_bytes).concat();
    let note = [&header, &b"GNU\0"[..], id].concat();
    let (start, padding) = found.id.padded.split_at(id.len());
    !id.is_empty()
        && start == id
        && padding.iter().all(|&byte| byte == 0)
        && file[found.offset as usize - 16..].starts_with(&note)
}

/// Panics if the parser breaks a promise on `file`.
pub fn check_all(mut file: &[u8]) {
    let (outcome, reads) = parse(file);
    match outcome {
        Ok(found) => assert!(is_in(file, &found), "{found:?} is not in the file"),
        Err(error) => assert_ne!(error, NoteError::Read(())),
    }
    if reads == 0 {
        return;
    }

    // The reason for having no ID is cached, so a failed read must never look like one.
    let failing = 1 + file.len() as u32 % reads;
    let (outcome, reads) = parse_with(file.size(), |number, offset, buf| {
        if number == failing {
            return Err(());
        }
        file.read(offset, buf)
    });
    assert_eq!((outcome, reads), (Err(NoteError::Read(())), failing));
}
