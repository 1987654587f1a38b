// SPDX-License-Identifier: GPL-2.0

//! What must hold whatever is read. The fuzzer checks the same.

use bidprof_format::{MAGIC, MAX_DEPTH, MAX_SAMPLES, Recording, VERSION, read};

/// Reads `file`. A report indexes the result without checks, so every index must be in range.
pub fn read_checked(file: &[u8]) -> Option<Recording> {
    let recording = read(file).ok()?;
    let strings = recording.strings.len();
    for frame in &recording.frames {
        assert!((frame.object as usize) < recording.objects.len());
        assert!(frame.symbol.is_none_or(|name| (name as usize) < strings));
    }
    for stack in &recording.stacks {
        assert!((stack.source as usize) < recording.sources.len());
        assert!((stack.thread as usize) < strings);
        let frames = recording.frames_of(stack);
        assert!(frames.len() <= MAX_DEPTH);
        assert!(
            frames
                .iter()
                .all(|&it| (it as usize) < recording.frames.len())
        );
    }
    let samples: u64 = recording.stacks.iter().map(|stack| stack.samples).sum();
    assert!(samples == recording.samples && samples <= MAX_SAMPLES);
    Some(recording)
}

/// A file of one block with a good checksum, so that any `records` reach the parser.
pub fn wrap(records: &[u8]) -> Vec<u8> {
    let words = [VERSION, records.len() as u32, crc32fast::hash(records)];
    [&MAGIC, words.map(u32::to_le_bytes).as_flattened(), records].concat()
}
