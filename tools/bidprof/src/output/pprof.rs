// SPDX-License-Identifier: GPL-2.0

//! The gzipped protocol buffer that pprof's `profile.proto` defines.

use std::io::{self, BufWriter, Write};

use bidprof_format::ObjectKind;
use flate2::Compression;
use flate2::write::GzEncoder;

use super::protobuf::{Message, new, signed};
use crate::profile::interner::Interner;
use crate::profile::{Owner, Profile, Unit};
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
    pub mod value_type {
        pub const TYPE: u64 = 1;
        pub const UNIT: u64 = 2;
    }
    pub mod sample {
        pub const LOCATION_ID: u64 = 1;
        pub const VALUE: u64 = 2;
        pub const LABEL: u64 = 3;
    }
    pub mod label {
        pub const KEY: u64 = 1;
        pub const STR: u64 = 2;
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
    pub mod line {
        pub const FUNCTION_ID: u64 = 1;
        pub const LINE: u64 = 2;
    }
    pub mod function {
        pub const ID: u64 = 1;
        pub const NAME: u64 = 2;
        pub const FILENAME: u64 = 4;
    }
}
use field::{function, label, line, location, mapping, profile as top, sample, value_type};

/// A recording has no addresses, so each object is given a range of this size.
const MAPPING_SIZE: u64 = 1 << 40;

/// Writes the fields of `Profile` as they come; only the strings are kept until the end.
struct Encoder<'a, W> {
    profile: &'a Profile,
    out: W,
    strings: Interner<String>,
}

impl<W: Write> Encoder<'_, W> {
    fn string(&mut self, text: &str) -> u32 {
        self.strings.add(text.to_owned())
    }

    fn put(&mut self, field: u64, message: Message) -> io::Result<()> {
        self.out.write_all(&new().message(field, &message).0)
    }

    fn value_type(&mut self, field: u64, kind: &str, unit: &str) -> io::Result<()> {
        let message = new()
            .number(value_type::TYPE, self.string(kind))
            .number(value_type::UNIT, self.string(unit));
        self.put(field, message)
    }

    fn header(&mut self) -> io::Result<()> {
        let about = &self.profile.about;
        let mut header = new()
            .number(top::TIME_NANOS, signed(about.span.start))
            .number(top::DURATION_NANOS, signed(about.duration))
            .number(top::COMMENT, self.string(&about.subject));
        self.value_type(top::SAMPLE_TYPE, "samples", "count")?;
        match self.profile.unit {
            Unit::Hits => {}
            Unit::WaitTime => self.value_type(top::SAMPLE_TYPE, "off_cpu", "nanoseconds")?,
            Unit::Samples | Unit::CpuTime => {
                self.value_type(top::SAMPLE_TYPE, "cpu", "nanoseconds")?;
                self.value_type(top::PERIOD_TYPE, "cpu", "nanoseconds")?;
                header = header.number(top::PERIOD, about.period());
            }
        }
        self.out.write_all(&header.0)
    }

    fn labels(&mut self, owner: &Owner) -> Vec<Message> {
        let Profile {
            strings,
            origins,
            unit,
            ..
        } = self.profile;
        let origin = &origins[owner.origin];
        let probe = if *unit == Unit::Hits { owner.source } else { 0 };
        let own = [
            ("thread", &strings[owner.thread]),
            ("probe", &strings[probe]),
            ("cgroup", &strings[owner.cgroup]),
            ("host", &origin.host),
        ];
        let labels = own
            .into_iter()
            .chain(origin.labels.iter().map(|(key, value)| (&key[..], value)));
        labels
            .filter(|(_, value)| !value.is_empty())
            .map(|(key, value)| {
                new()
                    .number(label::KEY, self.string(key))
                    .number(label::STR, self.string(value))
            })
            .collect()
    }

    fn samples(&mut self) -> io::Result<()> {
        let profile = self.profile;
        let labels: Vec<_> = profile.owners.iter().map(|it| self.labels(it)).collect();
        for stack in &profile.stacks {
            let time = (profile.unit != Unit::Hits).then_some(stack.amount.nanoseconds);
            let message = new()
                .packed(
                    sample::LOCATION_ID,
                    profile.frames_of(stack).iter().map(|it| it + 1),
                )
                .packed(
                    sample::VALUE,
                    [stack.amount.samples].into_iter().chain(time).map(signed),
                )
                .messages(sample::LABEL, &labels[stack.owner as usize]);
            self.put(top::SAMPLE, message)?;
        }
        Ok(())
    }

    fn mappings(&mut self) -> io::Result<()> {
        let mut objects: Vec<_> = (1..).zip(&self.profile.objects).collect();
        // pprof takes the first for the main program.
        objects.sort_by_key(|(_, it)| {
            it.kind == ObjectKind::Kernel
                || it.id.is_none()
                || it.path.starts_with(b"[")
                || it.path.windows(3).any(|part| part == b".so")
        });
        for (id, object) in objects {
            let start = MAPPING_SIZE.wrapping_mul(id);
            let message = new()
                .number(mapping::ID, id)
                .number(mapping::MEMORY_START, start)
                .number(mapping::MEMORY_LIMIT, start.wrapping_add(MAPPING_SIZE))
                .number(
                    mapping::FILENAME,
                    self.string(&text::printable(&object.path)),
                )
                .number(
                    mapping::BUILD_ID,
                    self.string(&crate::profile::build_id(object).unwrap_or_default()),
                )
                // So pprof looks nothing up.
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
        let mut functions = Interner::default();
        for (index, frame) in (0..).zip(profile.frames.iter()) {
            let mapping = u64::from(frame.object) + 1;
            let mut message = new()
                .number(location::ID, index + 1)
                .number(location::MAPPING_ID, mapping)
                .number(
                    location::ADDRESS,
                    MAPPING_SIZE.wrapping_mul(mapping) | (frame.offset % MAPPING_SIZE),
                );
            for it in profile.lines(index) {
                let function = functions.add((it.function, it.file)) + 1;
                message = message.message(
                    location::LINE,
                    &new()
                        .number(line::FUNCTION_ID, function)
                        .number(line::LINE, it.line),
                );
            }
            self.put(top::LOCATION, message)?;
        }
        for (id, &(index, file)) in (1u64..).zip(functions.iter()) {
            // With no system name, pprof leaves the name as it is.
            let message = new()
                .number(function::ID, id)
                .number(function::NAME, self.string(&profile.functions[index].name))
                .number(function::FILENAME, self.string(&profile.strings[file]));
            self.put(top::FUNCTION, message)?;
        }
        Ok(())
    }

    fn finish(mut self) -> io::Result<W> {
        for text in self.strings.iter() {
            self.out
                .write_all(&new().bytes(top::STRING_TABLE, text.as_bytes()).0)?;
        }
        Ok(self.out)
    }
}

pub fn write(profile: &Profile, out: &mut impl Write) -> io::Result<()> {
    let mut encoder = Encoder {
        profile,
        out: BufWriter::new(GzEncoder::new(out, Compression::fast())),
        strings: Interner::starting_with(String::new()),
    };
    encoder.header()?;
    encoder.samples()?;
    encoder.mappings()?;
    encoder.locations()?;
    encoder.finish()?.into_inner()?.finish()?;
    Ok(())
}
