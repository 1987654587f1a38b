// SPDX-License-Identifier: GPL-2.0

//! Writes the objects that stand for mapped files.

use std::sync::Arc;

use bidprof_format::{BuildId, Identity, Object, ObjectKind};

use super::writer::{FileWriter, ObjectHandle, ObjectKey};
use crate::capture::sample::{PaddedId, Sample};
use crate::objects::binaries::{Binaries, Binary, FileLookup};
use crate::objects::memory::FileRegion;
use crate::text;
use crate::warnings::Warnings;

/// Guesses the length of a padded ID. Linkers make IDs of 8, 16 or 20 bytes.
pub fn unpad(id: &PaddedId) -> Option<BuildId> {
    let ends_at = |&length: &usize| id[length..].iter().all(|&byte| byte == 0);
    BuildId::new(&id[..[8, 16].into_iter().find(ends_at).unwrap_or(id.len())])
}

/// Says why, if the binary is an interpreter whose frames the sample cannot have.
fn warn_of_interpreter(binary: &Binary, sample: &Sample, warnings: &Warnings) {
    let cause = match &binary.interpreter {
        Some(Err(cause)) => cause.clone(),
        Some(Ok(interpreter)) if !sample.has_stack_pointers() => format!(
            "{} frames need a kernel with CONFIG_UNWIND_USER_EH_FRAME=y, and no --frame-pointers",
            interpreter.language
        ),
        Some(Ok(_)) | None => return,
    };
    let name = text::printable(&binary.path);
    warnings.add(format!("{name} has only native frames: {cause}"));
}

/// Finds or writes the object of a file that could not be read, and warns of its `lookup`.
pub fn unread_object(
    id: Option<BuildId>,
    lookup: Option<&FileLookup>,
    binaries: &Binaries,
    writer: &mut FileWriter,
) -> ObjectHandle {
    if let Some(lookup) = lookup {
        let cause = lookup.result.get().and_then(|it| it.as_ref().err());
        let cause = cause.map_or("its file system did not answer in time", String::as_str);
        let name = text::printable(&lookup.mapped.mapping.path);
        binaries
            .warnings
            .add(format!("cannot read {name}: {cause}"));
    }
    let mapping = lookup.map(|it| &it.mapped.mapping);
    let mut object = Object::new(ObjectKind::File, id, mapping.map_or(&[], |it| &it.path));
    object.key = lookup.map(FileLookup::file_key);
    let key = ObjectKey::Unread(object.id.clone(), object.key.as_ref().map(|it| it.digest));
    writer.find_object(&key).unwrap_or_else(|| {
        object.mapped_offset = mapping.map(|it| it.offset);
        object.identity = Identity::Unread;
        writer.add_object(key, &object, Vec::new())
    })
}

/// Finds or writes the object that stands for `files`. A new one has its binaries archived.
pub fn file_object(
    files: &[FileRegion<'_>],
    sample: &Sample,
    binaries: &Arc<Binaries>,
    writer: &mut FileWriter,
) -> ObjectHandle {
    let lookup = files[0].lookup;
    let Some(first) = files.iter().find_map(|it| it.lookup.binary()) else {
        return unread_object(lookup.id().cloned(), Some(lookup), binaries, writer);
    };
    let serial = |it: &FileRegion<'_>| it.lookup.binary().map_or(u64::MAX, |binary| binary.serial);
    let key = ObjectKey::Binaries(files.iter().map(serial).collect());
    if let Some(handle) = writer.find_object(&key) {
        return handle;
    }

    let kind = match first.elf.id {
        Some(_) => ObjectKind::File,
        None => ObjectKind::HashedFile,
    };
    let mut object = Object::new(kind, first.elf.id.clone(), &first.path);
    object.mapped_offset = Some(lookup.mapped.mapping.offset);
    (object.segments, object.image) = (first.elf.segments.clone(), first.image.clone());
    object.is_interpreter = lookup.interpreter().is_some();
    warn_of_interpreter(first, sample, &binaries.warnings);
    // A vDSO is kept whole in the recording.
    if !object.image.is_empty() {
        return writer.add_object(key, &object, Vec::new());
    }

    // This identity holds until the fingerprints are known.
    (object.identity, object.key) = match files {
        [_] => (Identity::Unread, Some(lookup.file_key())),
        _ => (Identity::Ambiguous, None),
    };
    let all: Option<Vec<_>> = files.iter().map(|it| it.lookup.binary().cloned()).collect();
    let all = all.unwrap_or_default();
    for (binary, file) in all.iter().zip(files) {
        // The lookup may have been for an ancestor, or for another process with the same file.
        let mut mapped = file.lookup.mapped.clone();
        (mapped.pid, mapped.tid) = (sample.pid, sample.tid);
        mapped.mapping.addresses = file.addresses.clone();
        binaries.archive(binary, mapped);
    }
    writer.add_object(key, &object, all)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_padded_id_finds_its_likely_length() {
        let mut padded = PaddedId::default();
        padded[..5].copy_from_slice(b"short");
        assert_eq!(unpad(&padded).unwrap().as_bytes(), b"short\0\0\0");
        padded[16] = 1;
        assert_eq!(unpad(&padded).unwrap().as_bytes(), padded);
    }
}
