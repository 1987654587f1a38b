// SPDX-License-Identifier: GPL-2.0

//! The gzipped protocol buffer that pprof's `profile.proto` defines.

use std::io::{self, BufWriter, Write};

use bidprof_format::wire::{put_bytes, put_number};
use bidprof_format::{ObjectKind, SourceKind};
use flate2::Compression;
use flate2::write::GzEncoder;
use foldhash::HashMap;

use crate::profile::Profile;
use crate::text;

// The fields of `Profile`.
const SAMPLE_TYPE: u64 = 1;
const SAMPLE: u64 = 2;
const MAPPING: u64 = 3;
const LOCATION: u64 = 4;
const FUNCTION: u64 = 5;
const STRING_TABLE: u64 = 6;
const TIME_NANOS: u64 = 9;
const DURATION_NANOS: u64 = 10;
const PERIOD_TYPE: u64 = 11;
const PERIOD: u64 = 12;
const COMMENT: u64 = 13;

/// A recording has no addresses, so each object is given a range of this size.
const MAPPING_SIZE: u64 = 1 << 40;

#[derive(Default)]
struct Message(Vec<u8>);

impl Message {
    /// A message whose fields 1, 2, 3 and so on are these numbers.
    fn of<const N: usize>(numbers: [u64; N]) -> Self {
        let fields = (1..).zip(numbers);
        fields.fold(Self::default(), |it, (field, number)| {
            it.number(field, number)
        })
    }

    fn number(mut self, field: u64, number: u64) -> Self {
        put_number(&mut self.0, field << 3);
        put_number(&mut self.0, number);
        self
    }

    fn bytes(mut self, field: u64, bytes: &[u8]) -> Self {
        put_number(&mut self.0, (field << 3) | 2);
        put_bytes(&mut self.0, bytes);
        self
    }

    fn packed(self, field: u64, numbers: impl IntoIterator<Item = u64>) -> Self {
        let mut bytes = Vec::new();
        numbers
            .into_iter()
            .for_each(|it| put_number(&mut bytes, it));
        self.bytes(field, &bytes)
    }
}

/// Writes the fields of `Profile` as they come; only the strings are kept until the end.
struct Encoder<W> {
    out: W,
    strings: HashMap<String, u64>,
}

impl<W: Write> Encoder<W> {
    fn string(&mut self, text: &str) -> u64 {
        self.strings.get(text).copied().unwrap_or_else(|| {
            let index = self.strings.len() as u64;
            self.strings.insert(text.to_owned(), index);
            index
        })
    }

    fn put(&mut self, field: u64, message: Message) -> io::Result<()> {
        self.out
            .write_all(&Message::default().bytes(field, &message.0).0)
    }

    fn value_type(&mut self, field: u64, kind: &str, unit: &str) -> io::Result<()> {
        let value_type = Message::of([self.string(kind), self.string(unit)]);
        self.put(field, value_type)
    }

    /// `period` is the nanoseconds that one sample stands for.
    fn header(&mut self, profile: &Profile<'_>, period: Option<u64>) -> io::Result<()> {
        let recording = profile.recording;
        let mut header = Message::default()
            .number(TIME_NANOS, recording.info.start_time)
            .number(DURATION_NANOS, recording.progress.duration)
            .number(
                COMMENT,
                self.string(&text::printable(&recording.info.subject)),
            );
        self.value_type(SAMPLE_TYPE, "samples", "count")?;
        if let Some(period) = period {
            self.value_type(SAMPLE_TYPE, "cpu", "nanoseconds")?;
            self.value_type(PERIOD_TYPE, "cpu", "nanoseconds")?;
            header = header.number(PERIOD, period);
        }
        self.out.write_all(&header.0)
    }

    fn samples(&mut self, profile: &Profile<'_>, period: Option<u64>) -> io::Result<()> {
        let recording = profile.recording;
        for stack in recording.sampled_stacks() {
            let locations = recording
                .frames_of(stack)
                .iter()
                .map(|&it| u64::from(it) + 1);
            let time = period.map(|it| it.saturating_mul(stack.samples).min(i64::MAX as u64));
            let thread = [
                self.string("thread"),
                self.string(&profile.string(stack.thread)),
            ];
            let mut sample = Message::default()
                .packed(1, locations)
                .packed(2, [stack.samples].into_iter().chain(time))
                .bytes(3, &Message::of(thread).0);
            let source = &recording.sources[stack.source as usize];
            if source.kind == SourceKind::Probe {
                let probe = [
                    self.string("probe"),
                    self.string(&text::printable(&source.name)),
                ];
                sample = sample.bytes(3, &Message::of(probe).0);
            }
            self.put(SAMPLE, sample)?;
        }
        Ok(())
    }

    fn mappings(&mut self, profile: &Profile<'_>) -> io::Result<()> {
        let mut objects: Vec<_> = (1..).zip(&profile.recording.objects).collect();
        // pprof takes the first for the main program.
        objects.sort_by_key(|(_, it)| {
            it.kind == ObjectKind::Kernel
                || it.id.is_none()
                || it.path.starts_with(b"[")
                || it.path.windows(3).any(|part| part == b".so")
        });
        for (id, object) in objects {
            let start = MAPPING_SIZE.wrapping_mul(id);
            let path = self.string(&text::printable(&object.path));
            let build_id = object
                .id
                .as_ref()
                .filter(|_| object.kind != ObjectKind::HashedFile);
            let build_id = self.string(&build_id.map(ToString::to_string).unwrap_or_default());
            // The ones say that names, files, lines and inlined frames need no looking up.
            let end = start.wrapping_add(MAPPING_SIZE);
            self.put(
                MAPPING,
                Message::of([id, start, end, 0, path, build_id, 1, 1, 1, 1]),
            )?;
        }
        Ok(())
    }

    fn locations(&mut self, profile: &Profile<'_>) -> io::Result<()> {
        for (id, (frame, location)) in
            (1..).zip(profile.recording.frames.iter().zip(&profile.locations))
        {
            let mapping = u64::from(frame.object) + 1;
            let address = MAPPING_SIZE.wrapping_mul(mapping) | (frame.offset % MAPPING_SIZE);
            let mut message = Message::of([id, mapping, address]);
            for line in &location.lines {
                let line = Message::of([u64::from(line.function) + 1, line.line.into()]);
                message = message.bytes(4, &line.0);
            }
            self.put(LOCATION, message)?;
        }
        for (id, function) in (1..).zip(&profile.functions) {
            // With no system name, pprof leaves the name as it is.
            let (name, file) = (self.string(&function.name), self.string(&function.file));
            self.put(FUNCTION, Message::of([id, name, 0, file]))?;
        }
        Ok(())
    }

    fn finish(mut self) -> io::Result<W> {
        let mut strings: Vec<_> = self.strings.drain().collect();
        strings.sort_unstable_by_key(|&(_, index)| index);
        for (text, _) in strings {
            self.put(STRING_TABLE, Message(text.into_bytes()))?;
        }
        Ok(self.out)
    }
}

pub fn write(profile: &Profile<'_>, out: &mut impl Write) -> io::Result<()> {
    let mut encoder = Encoder {
        out: BufWriter::new(GzEncoder::new(out, Compression::fast())),
        strings: HashMap::from_iter([(String::new(), 0)]),
    };
    let first = profile.recording.sources.first();
    let period = first.and_then(|source| 1_000_000_000u64.checked_div(source.frequency));
    encoder.header(profile, period)?;
    encoder.samples(profile, period)?;
    encoder.mappings(profile)?;
    encoder.locations(profile)?;
    encoder.finish()?.into_inner()?.finish()?;
    Ok(())
}
