// SPDX-License-Identifier: GPL-2.0

//! Seeded properties of the writer and the reader.

mod invariants;

use bidprof_format::wire::{put_bytes, put_number};
use bidprof_format::{
    BuildId, Ending, Frame, Info, MAX_DEPTH, MAX_SAMPLES, Object, ObjectKind, Progress, Segment,
    Source, SourceKind, Writer,
};
use invariants::{read_checked, wrap};

const HEADER: usize = 12;

struct Random(u64);

impl Random {
    fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1);
        (self.0 >> 33) as usize % limit
    }

    /// Of any length in bits.
    fn number(&mut self) -> u64 {
        let shift = self.below(64);
        self.0 >> shift
    }

    fn bytes(&mut self, length: usize) -> Vec<u8> {
        (0..length).map(|_| self.below(256) as u8).collect()
    }
}

#[derive(Default)]
struct Written {
    file: Vec<u8>,
    objects: Vec<Object>,
    frames: Vec<Frame>,
    stacks: Vec<(Vec<u32>, u64)>,
    progress: Progress,
}

fn random_object(random: &mut Random) -> Object {
    let length = random.below(33);
    let id = BuildId::new(&random.bytes(length));
    let mut object = Object::new(ObjectKind::File, id, &random.bytes(length));
    object.mapped_offset = (length % 2 == 0).then(|| random.number() / 2);
    object.image = random.bytes(length % 3);
    object.segments.resize_with(length % 4, || Segment {
        offset: random.number(),
        address: random.number(),
        size: random.number(),
    });
    object
}

fn write(seed: u64, steps: usize) -> Written {
    let (random, mut it) = (&mut Random(seed), Written::default());
    let mut writer = Writer::new(&mut it.file, &Info::default());
    let source = writer.source(&Source {
        kind: SourceKind::Cycles,
        frequency: 999,
        name: b"cycles".to_vec(),
    });
    let name = writer.string(b"name");
    for _ in 0..steps {
        match random.below(10) {
            0 => {
                it.objects.push(random_object(random));
                writer.object(it.objects.last().unwrap());
            }
            1 | 2 if !it.objects.is_empty() => {
                it.frames.push(Frame {
                    object: random.below(it.objects.len()) as u32,
                    offset: random.number(),
                    raw: random.below(2) == 0,
                    return_address: random.below(2) == 0,
                    symbol: (random.below(2) == 0).then_some(name),
                });
                writer.frame(it.frames.last().unwrap());
            }
            3 if !it.frames.is_empty() => {
                let frames = (0..random.below(40)).map(|_| random.below(it.frames.len()) as u32);
                let frames: Vec<_> = frames.collect();
                writer.stack(source, name, &frames);
                it.stacks.push((frames, 0));
            }
            4 if random.below(9) == 0 => writer.flush(&it.progress).unwrap(),
            _ if !it.stacks.is_empty() => {
                let stack = random.below(it.stacks.len());
                writer.sample(stack as u32);
                it.stacks[stack].1 += 1;
            }
            _ => it.progress.lost_samples += 1,
        }
    }
    writer.finish(&it.progress).unwrap();
    it
}

#[test]
fn what_is_written_is_read() {
    for seed in 0..100 {
        let written = write(seed, 100 * seed as usize);
        let read = read_checked(&written.file).unwrap();
        let stacks = read
            .stacks
            .iter()
            .map(|it| (read.frames_of(it).to_vec(), it.samples));
        assert_eq!(stacks.collect::<Vec<_>>(), written.stacks);
        assert_eq!(
            (read.objects, read.frames),
            (written.objects, written.frames)
        );
        assert_eq!(
            (read.progress, read.ending),
            (written.progress, Ending::Complete)
        );
    }
}

#[test]
fn a_longer_prefix_holds_no_less() {
    let file = write(1, 600).file;
    let mut counts = Vec::new();
    for length in HEADER..file.len() {
        let read = read_checked(&file[..length]).unwrap();
        assert_eq!(read.ending, Ending::CutOff);
        counts.push(read.samples);
    }
    assert!(counts.is_sorted());
    assert!(counts[counts.len() / 2] > 0);
    assert_eq!(counts.last(), Some(&read_checked(&file).unwrap().samples));
}

#[test]
fn no_changed_bit_goes_unnoticed() {
    let mut file = write(2, 300).file;
    for bit in 0..file.len() * 8 {
        file[bit / 8] ^= 1 << (bit % 8);
        assert!(read_checked(&file).is_none_or(|it| it.ending != Ending::Complete));
        file[bit / 8] ^= 1 << (bit % 8);
    }
}

#[test]
fn a_second_recording_after_the_end_is_not_mixed_in() {
    let file = write(3, 300).file;
    let read = read_checked(&[&file[..], &file[HEADER..]].concat()).unwrap();
    assert_eq!(read.ending, Ending::Damaged(file.len() as u64));
    assert_eq!(read.samples, read_checked(&file).unwrap().samples);
}

#[test]
fn random_records_keep_the_invariants() {
    let random = &mut Random(4);
    let mut with_samples = 0;
    for _ in 0..100_000 {
        let mut records = vec![2, 3, 0, 0, 0, 3, 1, 0, 8, 2, 0, 0];
        for _ in 0..random.below(6) {
            let fields: Vec<_> = (0..random.below(6))
                .map(|_| random.below(3) as u8)
                .collect();
            records.push(random.below(12) as u8);
            put_bytes(&mut records, &fields);
        }
        with_samples += usize::from(read_checked(&wrap(&records)).unwrap().samples > 0);
    }
    assert!(with_samples > 100);
}

#[test]
fn limits() {
    // A source, a string, an object and a frame; then a stack and its samples.
    let ending = |depth: usize, samples| {
        let mut records = vec![
            2, 3, 0, 0, 0, 3, 1, 0, 4, 4, 0, 0, 0, 0, 7, 4, 0, 0, 0, 0, 8,
        ];
        put_bytes(&mut records, &vec![0; 2 + depth]);
        let mut fields = vec![0];
        put_number(&mut fields, samples);
        records.push(9);
        put_bytes(&mut records, &fields);
        records.extend([11, 0]);
        read_checked(&wrap(&records)).unwrap().ending
    };
    assert_eq!(ending(MAX_DEPTH, MAX_SAMPLES), Ending::Complete);
    assert_eq!(ending(MAX_DEPTH + 1, 1), Ending::Damaged(12));
    assert_eq!(ending(1, MAX_SAMPLES + 1), Ending::Damaged(12));
    assert_eq!(ending(1, u64::MAX), Ending::Damaged(12));
}
