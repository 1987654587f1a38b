// SPDX-License-Identifier: GPL-2.0

//! What must hold whatever is read. The fuzzer checks the same.

use bidprof_format::{MAGIC, MAX_DEPTH, MAX_SAMPLES, MAX_WEIGHT, Reader, Recording, Sample};

/// Reads `file`. A report indexes the result without checks, so every index must be in range.
pub fn read_checked(file: &[u8]) -> Option<Recording> {
    read_with_samples(file).map(|(recording, _)| recording)
}

pub fn read_with_samples(file: &[u8]) -> Option<(Recording, Vec<Sample>)> {
    let within = |index: u32, length: usize| (index as usize) < length;
    let (mut reader, mut samples) = (Reader::new(file).ok()?, Vec::new());
    while let Some(sample) = reader.next_sample().ok()? {
        let so_far = reader.recording();
        assert!(within(sample.stack, so_far.stacks.len()));
        assert!(sample.task.is_none_or(|it| within(it, so_far.tasks.len())));
        samples.push(sample);
    }
    let recording = reader.finish().ok()?;

    let is_string = |index| within(index, recording.strings.len());
    for frame in &recording.frames {
        assert!(within(frame.object, recording.objects.len()));
        assert!(frame.symbol.is_none_or(is_string));
    }
    assert!(
        recording
            .tasks
            .iter()
            .all(|it| it.cgroup.is_none_or(is_string))
    );
    assert!(
        recording
            .sources
            .iter()
            .all(|it| it.kind.unit() == recording.unit())
    );
    let mut sums = vec![(0, 0); recording.stacks.len()];
    for sample in &samples {
        let sum = &mut sums[sample.stack as usize];
        *sum = (sum.0 + sample.count, sum.1 + sample.weight);
    }
    for (stack, &sum) in recording.stacks.iter().zip(&sums) {
        assert!(within(stack.source, recording.sources.len()) && is_string(stack.thread));
        let frames = recording.frames_of(stack);
        assert!(frames.len() <= MAX_DEPTH);
        assert!(frames.iter().all(|&it| within(it, recording.frames.len())));
        assert_eq!((stack.samples, stack.weight), sum);
    }
    let (count, weight) = sums.iter().fold((0, 0), |a, b| (a.0 + b.0, a.1 + b.1));
    assert!(count == recording.samples && count <= MAX_SAMPLES);
    assert!(weight == recording.weight && weight <= MAX_WEIGHT);
    Some((recording, samples))
}

/// A file of one block with a good checksum, so that any `records` reach the parser.
pub fn wrap(version: u32, records: &[u8]) -> Vec<u8> {
    let words = [version, records.len() as u32, crc32fast::hash(records)];
    [&MAGIC, words.map(u32::to_le_bytes).as_flattened(), records].concat()
}
