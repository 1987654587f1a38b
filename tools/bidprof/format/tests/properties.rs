// SPDX-License-Identifier: GPL-2.0

//! Seeded properties of the writer and the reader.

mod invariants;

use bidprof_format::wire::{put_bytes, put_number};
use bidprof_format::{
    BuildId, Digest, Ending, Fingerprint, Frame, Identity, Info, MAX_DEPTH, MAX_SAMPLES, Object,
    ObjectKind, Progress, ReadError, Sample, Segment, Source, SourceKind, StackEnd, Task, Writer,
};
use invariants::{read_checked, read_with_samples, wrap};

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
    stacks: Vec<(Vec<u32>, StackEnd)>,
    tasks: Vec<Task>,
    samples: Vec<Sample>,
    progress: Progress,
}

fn random_object(random: &mut Random) -> Object {
    let length = random.below(33);
    let id = BuildId::new(&random.bytes(length));
    let kind = [ObjectKind::File, ObjectKind::Gap, ObjectKind::Python][random.below(3)];
    let mut object = Object::new(kind, id, &random.bytes(length));
    object.mapped_offset = (length % 2 == 0).then(|| random.number() / 2);
    object.is_interpreter = length % 7 < 3;
    object.image = random.bytes(length % 3);
    object.segments.resize_with(length % 4, || Segment {
        offset: random.number(),
        address: random.number(),
        size: random.number(),
    });
    let mut digest = || Digest(random.bytes(20).try_into().unwrap());
    object.key = (length % 5 < 2).then(|| bidprof_format::FileKey {
        digest: digest(),
        ctime: 3..=length as u64,
    });
    let known = Identity::Known(Fingerprint {
        file: digest(),
        code: digest(),
        size: length as u64,
    });
    object.identity = [
        Identity::Unstated,
        Identity::Unread,
        Identity::Ambiguous,
        known,
    ][random.below(4)];
    object
}

fn info() -> Info {
    Info {
        host: b"host".to_vec(),
        boot: Some(bidprof_format::Boot {
            id: Digest([7; 20]),
            start: 5,
        }),
        labels: vec![(b"key".to_vec(), b"value".to_vec())],
        ..Info::default()
    }
}

fn source(are_waits: bool) -> Source {
    Source {
        kind: if are_waits {
            SourceKind::OffCpu
        } else {
            SourceKind::Cycles
        },
        frequency: 999,
        name: b"source".to_vec(),
    }
}

fn write(seed: u64, steps: usize) -> Written {
    let (random, mut it) = (&mut Random(seed), Written::default());
    let mut writer = Writer::new(&mut it.file, &info());
    let are_waits = seed % 2 == 1;
    let source = writer.source(&source(are_waits));
    writer.warning(b"warning");
    let name = writer.string(b"name");
    for _ in 0..steps {
        match random.below(12) {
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
                let mut frames: Vec<_> = frames.collect();
                if let Some((last, _)) = it.stacks.last() {
                    frames.extend(&last[random.below(last.len() + 1)..]);
                }
                let end = StackEnd::ALL[random.below(StackEnd::ALL.len())];
                writer.stack(source, name, end, &frames);
                it.stacks.push((frames, end));
            }
            4 if random.below(9) == 0 => writer.flush(&it.progress).unwrap(),
            5 if random.below(9) == 0 => {
                it.tasks.push(Task {
                    pid: random.number() as u32,
                    tid: random.number() as u32,
                    cgroup: (random.below(2) == 0).then_some(name),
                    status: (random.below(2) == 0).then(|| bidprof_format::ThreadStatus {
                        state: random.number() as u8,
                        waited: (random.below(2) == 0).then(|| (random.number() >> 12) * 1000),
                    }),
                });
                writer.task(it.tasks.last().unwrap());
            }
            6 if !it.frames.is_empty() => {
                let frame = random.below(it.frames.len());
                it.frames[frame].symbol = (random.below(2) == 0).then_some(name);
                writer.name(frame as u32, it.frames[frame].symbol);
            }
            _ if !it.stacks.is_empty() && !it.tasks.is_empty() => {
                let stack = random.below(it.stacks.len()) as u32;
                let task = random.below(it.tasks.len()) as u32;
                let (time, wait) = (
                    (random.number() >> 12) * 1000,
                    (random.number() >> 30) * 1000,
                );
                writer.sample(stack, task, time, wait);
                it.samples.push(Sample {
                    stack,
                    task: Some(task),
                    time: Some(time),
                    count: 1,
                    weight: if are_waits { wait } else { 1 },
                });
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
        let (read, samples) = read_with_samples(&written.file).unwrap();
        assert_eq!((&samples, &read.tasks), (&written.samples, &written.tasks));
        assert_eq!(
            (&read.info, &read.warnings[0][..]),
            (&info(), &b"warning"[..])
        );
        let stacks = read
            .stacks
            .iter()
            .map(|it| (read.frames_of(it).to_vec(), it.end));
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
    for version in [1, 2, 3].repeat(30_000) {
        // A source, a string and a stack; after version 1 also a task.
        let mut records = vec![2, 3, 0, 0, 0, 3, 1, 0];
        records.extend(match version {
            1 => &[8, 2, 0, 0][..],
            _ => &[8, 4, 0, 0, 0, 0, 13, 3, 0, 0, 0],
        });
        for _ in 0..random.below(6) {
            let fields: Vec<_> = (0..random.below(6))
                .map(|_| random.below(3) as u8)
                .collect();
            records.push(random.below(21) as u8);
            put_bytes(&mut records, &fields);
        }
        with_samples += usize::from(read_checked(&wrap(version, &records)).unwrap().samples > 0);
    }
    assert!(with_samples > 100);
}

#[test]
fn limits_of_version_1() {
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
        read_checked(&wrap(1, &records)).unwrap().ending
    };
    assert_eq!(ending(MAX_DEPTH, MAX_SAMPLES), Ending::Complete);
    assert_eq!(ending(MAX_DEPTH + 1, 1), Ending::Damaged(12));
    assert_eq!(ending(1, MAX_SAMPLES + 1), Ending::Damaged(12));
    assert_eq!(ending(1, u64::MAX), Ending::Damaged(12));
}

#[test]
fn a_sample_takes_at_most_8_bytes() {
    const SAMPLES: u64 = 100_000;
    for are_waits in [false, true] {
        let (random, mut file) = (&mut Random(5), Vec::new());
        let mut writer = Writer::new(&mut file, &Info::default());
        let (source, name) = (writer.source(&source(are_waits)), writer.string(b""));
        for id in 0..100 {
            writer.task(&Task {
                pid: id,
                tid: id,
                cgroup: None,
                status: None,
            });
        }
        for _ in 0..1000 {
            writer.stack(source, name, StackEnd::Whole, &[]);
        }
        for sample in 0..SAMPLES {
            let (stack, task) = (random.below(1000) as u32, random.below(100) as u32);
            let wait = random.below(10_000_000) as u64;
            writer.sample(stack, task, sample * 1_001_001, wait);
            if sample % 250 == 0 {
                writer.flush(&Progress::default()).unwrap();
            }
        }
        writer.finish(&Progress::default()).unwrap();
        assert_eq!(read_checked(&file).unwrap().samples, SAMPLES);
        assert!(file.len() as u64 <= 8 * SAMPLES, "{}", file.len());
    }
}

#[test]
fn a_small_file_that_asks_for_gigabytes_is_refused() {
    let mut file = Vec::new();
    let mut writer = Writer::new(&mut file, &Info::default());
    let (source, thread) = (writer.source(&source(false)), writer.string(b""));
    let object = writer.object(&Object::new(ObjectKind::Anonymous, None, b""));
    let frame = writer.frame(&Frame {
        object,
        offset: 0,
        raw: true,
        return_address: false,
        symbol: None,
    });
    assert!(!writer.is_near_format_limit());
    for _ in 0..8500 {
        writer.stack(source, thread, StackEnd::Whole, &[frame; MAX_DEPTH]);
    }
    assert!(writer.is_near_format_limit());
    writer.finish(&Progress::default()).unwrap();
    assert!(file.len() < 2 << 20);
    assert!(matches!(
        bidprof_format::read(&file[..]),
        Err(ReadError::TooLarge)
    ));
}
