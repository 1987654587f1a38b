// SPDX-License-Identifier: GPL-2.0

//! OpenTelemetry's `ExportProfilesServiceRequest`, as opentelemetry-proto 1.10 defines it in
//! `profiles/v1development`. That schema is still alpha.

use std::collections::BTreeMap;

use bidprof_format::{ObjectKind, Segment};
use foldhash::HashMap;
use sha1::{Digest, Sha1};

use super::protobuf::{Message, new, signed};
use crate::profile::interner::Interner;
use crate::profile::{self, Origin, Owner, Profile, Stack, Unit};
use crate::text;

/// The numbers of each message's fields.
mod field {
    pub mod request {
        pub const RESOURCE_PROFILES: u64 = 1;
        pub const DICTIONARY: u64 = 2;
    }
    pub mod dictionary {
        pub const MAPPINGS: u64 = 1;
        pub const LOCATIONS: u64 = 2;
        pub const FUNCTIONS: u64 = 3;
        pub const LINKS: u64 = 4;
        pub const STRINGS: u64 = 5;
        pub const ATTRIBUTES: u64 = 6;
        pub const STACKS: u64 = 7;
    }
    pub mod resource_profiles {
        pub const RESOURCE: u64 = 1;
        pub const SCOPE_PROFILES: u64 = 2;
    }
    pub mod resource {
        pub const ATTRIBUTES: u64 = 1;
    }
    pub mod scope_profiles {
        pub const SCOPE: u64 = 1;
        pub const PROFILES: u64 = 2;
    }
    pub mod scope {
        pub const NAME: u64 = 1;
        pub const VERSION: u64 = 2;
    }
    pub mod profile {
        pub const SAMPLE_TYPE: u64 = 1;
        pub const SAMPLES: u64 = 2;
        pub const TIME: u64 = 3;
        pub const DURATION: u64 = 4;
        pub const PERIOD_TYPE: u64 = 5;
        pub const PERIOD: u64 = 6;
        pub const ID: u64 = 7;
    }
    pub mod value_type {
        pub const TYPE: u64 = 1;
        pub const UNIT: u64 = 2;
    }
    pub mod sample {
        pub const STACK: u64 = 1;
        pub const ATTRIBUTES: u64 = 2;
        pub const VALUES: u64 = 4;
    }
    pub mod mapping {
        pub const MEMORY_START: u64 = 1;
        pub const MEMORY_LIMIT: u64 = 2;
        pub const FILE_OFFSET: u64 = 3;
        pub const FILENAME: u64 = 4;
        pub const ATTRIBUTES: u64 = 5;
    }
    pub mod stack {
        pub const LOCATIONS: u64 = 1;
    }
    pub mod location {
        pub const MAPPING: u64 = 1;
        pub const ADDRESS: u64 = 2;
        pub const LINES: u64 = 3;
        pub const ATTRIBUTES: u64 = 4;
    }
    pub mod line {
        pub const FUNCTION: u64 = 1;
        pub const LINE: u64 = 2;
    }
    pub mod function {
        pub const NAME: u64 = 1;
        pub const FILENAME: u64 = 3;
    }
    /// Both `KeyValue` and `KeyValueAndUnit`.
    pub mod attribute {
        pub const KEY: u64 = 1;
        pub const VALUE: u64 = 2;
    }
    pub mod any_value {
        pub const STRING: u64 = 1;
    }
}

/// Each table holds a value once, and starts with the empty one, which means "none".
struct Dictionary {
    strings: Interner<String>,
    mappings: Interner<Message>,
    locations: Interner<Message>,
    functions: Interner<Message>,
    attributes: Interner<Message>,
    stacks: Interner<Message>,
}

fn any_value(text: &str) -> Message {
    new().bytes(field::any_value::STRING, text.as_bytes())
}

impl Dictionary {
    fn new() -> Self {
        let table = || Interner::starting_with(new());
        Self {
            strings: Interner::starting_with(String::new()),
            mappings: table(),
            locations: table(),
            functions: table(),
            attributes: table(),
            stacks: table(),
        }
    }

    fn string(&mut self, text: &str) -> u32 {
        self.strings.add(text.to_owned())
    }

    fn attribute(&mut self, key: &str, value: &str) -> Option<u32> {
        use field::attribute::{KEY, VALUE};
        (!value.is_empty()).then(|| {
            let key = self.string(key);
            self.attributes
                .add(new().number(KEY, key).message(VALUE, &any_value(value)))
        })
    }

    fn value_type(&mut self, (kind, unit): (&str, &str)) -> Message {
        use field::value_type::{TYPE, UNIT};
        new()
            .number(TYPE, self.string(kind))
            .number(UNIT, self.string(unit))
    }

    /// A segment is mapped at its own address. So an address is the ELF file's, as Pyroscope takes
    /// it, and also converts to the right offset through its mapping, as Parca does.
    fn location(&mut self, profile: &Profile, index: u32) -> u32 {
        use field::{function, line, location, mapping};
        let (frame, object) = (&profile.frames[index], profile.object_of(index));
        let offset = frame.offset.saturating_sub(frame.return_address.into());
        let in_segment = object
            .segments
            .iter()
            .find_map(|it| Some((*it, it.address_of(offset)?)));
        let all = Segment {
            offset: 0,
            address: 0,
            size: u64::MAX,
        };
        let (segment, address) = in_segment.unwrap_or((all, offset));
        let build_id = profile::build_id(object).unwrap_or_default();
        let mapping = new()
            .number(mapping::MEMORY_START, segment.address)
            .number(
                mapping::MEMORY_LIMIT,
                segment.address.saturating_add(segment.size),
            )
            .number(mapping::FILE_OFFSET, segment.offset)
            .number(
                mapping::FILENAME,
                self.string(&text::printable(&object.path)),
            )
            .packed(
                mapping::ATTRIBUTES,
                self.attribute("process.executable.build_id.gnu", &build_id),
            );
        let kind = if object.kind == ObjectKind::Kernel {
            "kernel"
        } else {
            "native"
        };
        let mut message = new()
            .number(location::MAPPING, self.mappings.add(mapping))
            .number(location::ADDRESS, address)
            .packed(
                location::ATTRIBUTES,
                self.attribute("profile.frame.type", kind),
            );

        // A server may have the symbols that are missing here, and looks up frames with no lines.
        let is_left_to_server = profile.locations[index as usize].missing.is_some()
            && in_segment.is_some()
            && !build_id.is_empty();
        for it in profile.lines(index).iter().filter(|_| !is_left_to_server) {
            let function = new()
                .number(
                    function::NAME,
                    self.string(&profile.functions[it.function].name),
                )
                .number(function::FILENAME, self.string(&profile.strings[it.file]));
            let line = new()
                .number(line::FUNCTION, self.functions.add(function))
                .number(line::LINE, it.line);
            message = message.message(location::LINES, &line);
        }
        self.locations.add(message)
    }

    fn sample_attributes(&mut self, profile: &Profile, owner: &Owner) -> Vec<u32> {
        let probe = if profile.unit == Unit::Hits {
            owner.source
        } else {
            0
        };
        // As in /proc/PID/cgroup.
        let cgroup = match &profile.strings[owner.cgroup][..] {
            "" => String::new(),
            path => format!("0::{path}"),
        };
        [
            ("thread.name", &profile.strings[owner.thread]),
            ("process.linux.cgroup", &cgroup),
            ("bidprof.probe", &profile.strings[probe]),
        ]
        .into_iter()
        .filter_map(|(key, value)| self.attribute(key, value))
        .collect()
    }

    /// Pyroscope knows a profile's kind by these very types.
    fn header(&mut self, profile: &Profile, delay: u64) -> Message {
        use field::profile::{DURATION, PERIOD, PERIOD_TYPE, SAMPLE_TYPE, TIME};
        let about = &profile.about;
        let (sample_type, period_type, period) = match profile.unit {
            Unit::Samples => (("samples", "count"), ("cpu", "nanoseconds"), about.period()),
            Unit::CpuTime => (("samples", "count"), ("cpu", "nanoseconds"), 1),
            Unit::Hits => (("events", "count"), ("probe", "count"), 1),
            // Parca needs a period type, and Pyroscope knows waits by its being empty.
            Unit::WaitTime => (("off_cpu", "nanoseconds"), ("", ""), 0),
        };
        let start = about.span.start.saturating_add(delay);
        new()
            .message(SAMPLE_TYPE, &self.value_type(sample_type))
            .fixed(TIME, start)
            .number(DURATION, about.span.end - about.span.start)
            .message(PERIOD_TYPE, &self.value_type(period_type))
            .number(PERIOD, period)
    }

    fn encode(&self) -> Message {
        use field::dictionary::*;
        let tables = new()
            .messages(MAPPINGS, self.mappings.iter())
            .messages(LOCATIONS, self.locations.iter())
            .messages(FUNCTIONS, self.functions.iter())
            // The schema also allows IDs of all zeros here, but Parca refuses those.
            .message(LINKS, &new())
            .messages(ATTRIBUTES, self.attributes.iter())
            .messages(STACKS, self.stacks.iter());
        self.strings
            .iter()
            .fold(tables, |it, text| it.bytes(STRINGS, text.as_bytes()))
    }
}

/// A label takes the place of the default with its key.
fn resource(origin: &Origin) -> Message {
    use field::attribute::{KEY, VALUE};
    let mut attributes = BTreeMap::from([("service.name", "bidprof"), ("host.name", &origin.host)]);
    attributes.extend(
        origin
            .labels
            .iter()
            .map(|(key, value)| (&key[..], &value[..])),
    );
    let given = attributes
        .into_iter()
        .filter(|(_, value)| !value.is_empty());
    given.fold(new(), |it, (key, value)| {
        it.message(
            field::resource::ATTRIBUTES,
            &new()
                .bytes(KEY, key.as_bytes())
                .message(VALUE, &any_value(value)),
        )
    })
}

/// Pairs of a stack and its attributes, and a value for each pair.
type Samples = (Interner<(u32, Vec<u32>)>, Vec<u64>);

pub struct EncodedPart {
    pub bytes: Vec<u8>,
    /// About what it takes as pprof, where each sample has its own stack and labels.
    pub pprof_size: usize,
}

pub fn encode(profile: &Profile) -> Vec<u8> {
    encode_part(profile, &profile.stacks, 0).bytes
}

/// Some of the profile's stacks, dated `delay` nanoseconds later. There is one resource for each
/// host and set of labels.
pub fn encode_part(profile: &Profile, stacks: &[Stack], delay: u64) -> EncodedPart {
    use field::{request, resource_profiles, sample, scope, scope_profiles, stack};
    const PPROF_LABEL_SIZE: usize = 10;
    let mut dictionary = Dictionary::new();
    let mut locations = vec![None; profile.frames.len()];
    let mut owners = HashMap::default();
    let mut pprof_extra = 0;

    // Stacks that differ only in what OTLP does not hold become one sample.
    let mut samples: BTreeMap<u32, Samples> = BTreeMap::new();
    for it in stacks {
        let frames = profile.frames_of(it).iter().map(|&frame| {
            *locations[frame as usize].get_or_insert_with(|| dictionary.location(profile, frame))
        });
        let encoded = new().packed(stack::LOCATIONS, frames);
        let (size, known) = (encoded.0.len(), dictionary.stacks.len());
        let stack = dictionary.stacks.add(encoded);
        let owner = profile.owner(it);
        let attributes = owners
            .entry(it.owner)
            .or_insert_with(|| dictionary.sample_attributes(profile, owner));
        let is_repeat = (stack as usize) < known;
        pprof_extra += PPROF_LABEL_SIZE * attributes.len() + if is_repeat { size } else { 0 };

        let (keys, values) = samples.entry(owner.origin).or_default();
        let index = keys.add((stack, attributes.clone())) as usize;
        values.resize(keys.len(), 0);
        values[index] += profile.weight(it);
    }

    let header = dictionary.header(profile, delay);
    let dictionary = dictionary.encode();
    let dictionary_digest = Sha1::new_with_prefix(&dictionary.0);
    let scope = new()
        .bytes(scope::NAME, b"bidprof")
        .bytes(scope::VERSION, env!("CARGO_PKG_VERSION").as_bytes());
    let mut message = new();
    for (origin, (keys, values)) in samples {
        let mut body = header.clone();
        for ((stack, attributes), value) in keys.iter().zip(values) {
            let sample = new()
                .number(sample::STACK, *stack)
                .packed(sample::ATTRIBUTES, attributes.iter().copied())
                .packed(sample::VALUES, [signed(value)]);
            body = body.message(field::profile::SAMPLES, &sample);
        }
        // The same each time that it is sent, so that a server can drop a repeat.
        let resource = resource(&profile.origins[origin]);
        let digest = dictionary_digest
            .clone()
            .chain_update(&resource.0)
            .chain_update(&body.0);
        let body = body.bytes(field::profile::ID, &digest.finalize()[..16]);
        let scoped = new()
            .message(scope_profiles::SCOPE, &scope)
            .message(scope_profiles::PROFILES, &body);
        let part = new()
            .message(resource_profiles::RESOURCE, &resource)
            .message(resource_profiles::SCOPE_PROFILES, &scoped);
        message = message.message(request::RESOURCE_PROFILES, &part);
    }
    let bytes = message.message(request::DICTIONARY, &dictionary).0;
    EncodedPart {
        pprof_size: bytes.len() + pprof_extra,
        bytes,
    }
}
