// SPDX-License-Identifier: GPL-2.0

//! The gzipped protocol buffer that pprof's `profile.proto` defines.

use std::io::{self, BufWriter, Write};

use bidprof_format::ObjectKind;
use flate2::Compression;
use flate2::write::GzEncoder;

use super::protobuf::{Message, StringTable, clamp_to_i64, line_message};
use crate::profile::interner::Interner;
use crate::profile::{Profile, SampleContext, Unit, build_id};
use crate::text;

/// The numbers of each message's fields.
mod field {
    pub mod profile {
        pub const SAMPLE_TYPE: u64 = 1;
        pub const SAMPLE: u64 = 2;
        pub const MAPPING: u64 = 3;
        pub const LOCATION: u64 = 4;
        pub const FUNCTION: u64 = 5;
        pub const STRING_TABLE: u64 = 6;
        pub const TIME_NANOS: u64 = 9;
        pub const DURATION_NANOS: u64 = 10;
        pub const PERIOD_TYPE: u64 = 11;
        pub const PERIOD: u64 = 12;
        pub const COMMENT: u64 = 13;
    }
    pub mod sample {
        pub const LOCATION_ID: u64 = 1;
        pub const VALUE: u64 = 2;
        pub const LABEL: u64 = 3;
    }
    pub mod mapping {
        pub const ID: u64 = 1;
        pub const MEMORY_START: u64 = 2;
        pub const MEMORY_LIMIT: u64 = 3;
        pub const FILENAME: u64 = 5;
        pub const BUILD_ID: u64 = 6;
        pub const HAS_FUNCTIONS: u64 = 7;
        pub const HAS_FILENAMES: u64 = 8;
        pub const HAS_LINE_NUMBERS: u64 = 9;
        pub const HAS_INLINE_FRAMES: u64 = 10;
    }
    pub mod location {
        pub const ID: u64 = 1;
        pub const MAPPING_ID: u64 = 2;
        pub const ADDRESS: u64 = 3;
        pub const LINE: u64 = 4;
    }
    pub mod function {
        pub const ID: u64 = 1;
        pub const NAME: u64 = 2;
        pub const FILENAME: u64 = 4;
    }
}
use field::{function, location, mapping, profile as top, sample};

/// Frames hold file offsets, so each object gets a made-up address range of this size.
const MAPPING_SIZE: u64 = 1 << 40;

/// Writes the fields of pprof's `Profile` message as they come, and the strings at the end.
struct Encoder<'a, W> {
    profile: &'a Profile,
    out: W,
    strings: StringTable,
}

impl<W: Write> Encoder<'_, W> {
    fn put(&mut self, field: u64, message: Message) -> io::Result<()> {
        self.out
            .write_all(&Message::new().message(field, &message).0)
    }

    fn value_type(&mut self, field: u64, kind: &str, unit: &str) -> io::Result<()> {
        let message = self.strings.pair(kind, unit);
        self.put(field, message)
    }

    fn header(&mut self) -> io::Result<()> {
        let info = &self.profile.info;
        let mut header = Message::new()
            .number(top::TIME_NANOS, clamp_to_i64(info.span.start))
            .number(top::DURATION_NANOS, clamp_to_i64(info.duration))
            .number(top::COMMENT, self.strings.add(&info.subject));
        self.value_type(top::SAMPLE_TYPE, "samples", "count")?;
        match self.profile.unit {
            Unit::Hits | Unit::Threads => {}
            Unit::WallTime => self.value_type(top::SAMPLE_TYPE, "wall", "nanoseconds")?,
            Unit::WaitTime => self.value_type(top::SAMPLE_TYPE, "off_cpu", "nanoseconds")?,
            Unit::Samples | Unit::CpuTime => {
                self.value_type(top::SAMPLE_TYPE, "cpu", "nanoseconds")?;
                self.value_type(top::PERIOD_TYPE, "cpu", "nanoseconds")?;
                header = header.number(top::PERIOD, info.period());
            }
        }
        self.out.write_all(&header.0)
    }

    fn labels(&mut self, owner: &SampleContext) -> Vec<Message> {
        let profile = self.profile;
        let origin = &profile.origins[owner.origin];
        let mut labels = vec![
            ("thread", &profile.strings[owner.thread][..]),
            ("probe", profile.probe(owner)),
            ("state", profile.activity(owner)),
            ("cgroup", &profile.strings[owner.cgroup]),
            ("host", &origin.host),
        ];
        labels.extend(origin.labels.iter().map(|(key, value)| (&**key, &**value)));
        labels.retain(|(_, value)| !value.is_empty());
        let encode = |(key, value)| self.strings.pair(key, value);
        labels.into_iter().map(encode).collect()
    }

    fn samples(&mut self) -> io::Result<()> {
        let profile = self.profile;
        let labels: Vec<_> = profile.owners.iter().map(|it| self.labels(it)).collect();
        let has_times = !matches!(profile.unit, Unit::Hits | Unit::Threads);
        for stack in &profile.stacks {
            let time = has_times.then_some(stack.amount.nanoseconds);
            let values = [stack.amount.samples].into_iter().chain(time);
            let locations = profile.frames_of(stack).iter().map(|it| it.0 + 1);
            let message = Message::new()
                .packed(sample::LOCATION_ID, locations)
                .packed(sample::VALUE, values.map(clamp_to_i64))
                .messages(sample::LABEL, &labels[stack.owner]);
            self.put(top::SAMPLE, message)?;
        }
        Ok(())
    }

    fn mappings(&mut self) -> io::Result<()> {
        let mut objects: Vec<_> = (1..).zip(&self.profile.objects).collect();
        // pprof takes the first mapping to be the main program.
        objects.sort_by_key(|(_, it)| {
            it.kind == ObjectKind::Kernel
                || it.id.is_none()
                || it.path.starts_with(b"[")
                || it.path.windows(3).any(|part| part == b".so")
        });
        for (id, object) in objects {
            let start = MAPPING_SIZE.wrapping_mul(id);
            let path = text::printable(&object.path);
            let message = Message::new()
                .number(mapping::ID, id)
                .number(mapping::MEMORY_START, start)
                .number(mapping::MEMORY_LIMIT, start.wrapping_add(MAPPING_SIZE))
                .number(mapping::FILENAME, self.strings.add(&path))
                .number(mapping::BUILD_ID, self.strings.add(&build_id(object)))
                // These keep pprof from looking for symbols itself.
                .number(mapping::HAS_FUNCTIONS, true)
                .number(mapping::HAS_FILENAMES, true)
                .number(mapping::HAS_LINE_NUMBERS, true)
                .number(mapping::HAS_INLINE_FRAMES, true);
            self.put(top::MAPPING, message)?;
        }
        Ok(())
    }

    fn locations(&mut self) -> io::Result<()> {
        let profile = self.profile;
        // pprof keeps the source file with the function, not with the line.
        let mut functions = Interner::<_>::default();
        for (index, frame) in profile.frames.indices().zip(profile.frames.iter()) {
            let mapping = u64::from(frame.object.0) + 1;
            let address = MAPPING_SIZE.wrapping_mul(mapping) | (frame.offset % MAPPING_SIZE);
            let lines = profile.lines(index).iter();
            let lines =
                lines.map(|it| line_message(functions.add((it.function, it.file)) + 1, it.line));
            let message = Message::new()
                .number(location::ID, index.0 + 1)
                .number(location::MAPPING_ID, mapping)
                .number(location::ADDRESS, address)
                .messages(location::LINE, lines);
            self.put(top::LOCATION, message)?;
        }
        for (id, &(index, file)) in (1u64..).zip(functions.iter()) {
            let (name, file) = (&profile.functions[index].name, &profile.strings[file]);
            // `system_name` is left out, so that pprof does not demangle the name again.
            let message = Message::new()
                .number(function::ID, id)
                .number(function::NAME, self.strings.add(name))
                .number(function::FILENAME, self.strings.add(file));
            self.put(top::FUNCTION, message)?;
        }
        Ok(())
    }
}

pub fn write(profile: &Profile, out: &mut impl Write) -> io::Result<()> {
    let mut encoder = Encoder {
        profile,
        out: BufWriter::new(GzEncoder::new(out, Compression::fast())),
        strings: StringTable::new(),
    };
    encoder.header()?;
    encoder.samples()?;
    encoder.mappings()?;
    encoder.locations()?;
    let strings = encoder.strings.append_to(Message::new(), top::STRING_TABLE);
    encoder.out.write_all(&strings.0)?;
    encoder.out.into_inner()?.finish()?;
    Ok(())
}
