// SPDX-License-Identifier: GPL-2.0

//! OpenTelemetry's `ExportProfilesServiceRequest`, as opentelemetry-proto 1.10 defines it in
//! `profiles/v1development`. That schema is still alpha.

use std::collections::BTreeMap;

use bidprof_format::{ObjectKind, Segment};
use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexMap;
use sha1::{Digest, Sha1};

use super::protobuf::{Message, StringTable, clamp_to_i64, line_message};
use crate::profile::interner::Interner;
use crate::profile::{self, FrameIndex, Origin, OriginIndex, Profile, SampleContext, Stack, Unit};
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
    strings: StringTable,
    mappings: Interner<Message>,
    locations: Interner<Message>,
    functions: Interner<Message>,
    attributes: Interner<Message>,
    stacks: Interner<Message>,
}

fn any_value(text: &str) -> Message {
    Message::new().bytes(field::any_value::STRING, text.as_bytes())
}

impl Dictionary {
    fn new() -> Self {
        Self {
            strings: StringTable::new(),
            mappings: Interner::with_default(),
            locations: Interner::with_default(),
            functions: Interner::with_default(),
            attributes: Interner::with_default(),
            stacks: Interner::with_default(),
        }
    }

    /// `None` for an empty value.
    fn attribute(&mut self, key: &str, value: &str) -> Option<u32> {
        use field::attribute::{KEY, VALUE};
        (!value.is_empty()).then(|| {
            let key = Message::new().number(KEY, self.strings.add(key));
            self.attributes.add(key.message(VALUE, &any_value(value)))
        })
    }

    /// Each segment is mapped at its own address. A location's address is then the ELF file's,
    /// which Pyroscope expects, and its mapping also converts it to the right offset, which Parca
    /// needs.
    fn location(&mut self, profile: &Profile, frame: FrameIndex) -> u32 {
        use field::{function, location, mapping};
        const WHOLE_FILE: Segment = Segment {
            offset: 0,
            address: 0,
            size: u64::MAX,
        };
        let (object, offset) = (
            profile.object_of(frame),
            profile.frames[frame].code_offset(),
        );
        let mut segments = object.segments.iter();
        let in_segment = segments.find_map(|it| Some((*it, it.address_of(offset)?)));
        let (segment, address) = in_segment.unwrap_or((WHOLE_FILE, offset));
        let build_id = profile::build_id(object);
        let path = self.strings.add(&text::printable(&object.path));
        let attribute = self.attribute("process.executable.build_id.gnu", &build_id);
        let mapping = Message::new()
            .number(mapping::MEMORY_START, segment.address)
            .number(mapping::MEMORY_LIMIT, segment.end())
            .number(mapping::FILE_OFFSET, segment.offset)
            .number(mapping::FILENAME, path)
            .packed(mapping::ATTRIBUTES, attribute);
        let kind = match object.kind {
            ObjectKind::Kernel => "kernel",
            ObjectKind::Python => "cpython",
            _ => "native",
        };
        let kind = self.attribute("profile.frame.type", kind);
        let mut message = Message::new()
            .number(location::MAPPING, self.mappings.add(mapping))
            .number(location::ADDRESS, address)
            .packed(location::ATTRIBUTES, kind);

        // A server may have the symbols that are missing here. It looks up locations with no lines.
        let is_unnamed = profile.locations[frame].missing.is_some();
        if is_unnamed && in_segment.is_some() && !build_id.is_empty() {
            return self.locations.add(message);
        }
        for it in profile.lines(frame) {
            let name = self.strings.add(&profile.functions[it.function].name);
            let file = self.strings.add(&profile.strings[it.file]);
            let function = Message::new()
                .number(function::NAME, name)
                .number(function::FILENAME, file);
            let function = self.functions.add(function);
            message = message.message(location::LINES, &line_message(function, it.line));
        }
        self.locations.add(message)
    }

    fn sample_attributes(&mut self, profile: &Profile, owner: &SampleContext) -> Vec<u32> {
        // As in /proc/PID/cgroup.
        let cgroup = match &profile.strings[owner.cgroup][..] {
            "" => String::new(),
            path => format!("0::{path}"),
        };
        let attributes = [
            self.attribute("thread.name", &profile.strings[owner.thread]),
            self.attribute("process.linux.cgroup", &cgroup),
            self.attribute("bidprof.probe", profile.probe(owner)),
            self.attribute("bidprof.state", profile.activity(owner)),
        ];
        attributes.into_iter().flatten().collect()
    }

    /// Pyroscope tells the kinds of profile apart by exactly these types.
    fn header(&mut self, profile: &Profile, delay: u64) -> Message {
        use field::profile::{DURATION, PERIOD, PERIOD_TYPE, SAMPLE_TYPE, TIME};
        let info = &profile.info;
        let ((kind, unit), (period_kind, period_unit), period) = match profile.unit {
            Unit::Samples => (("samples", "count"), ("cpu", "nanoseconds"), info.period()),
            Unit::CpuTime => (("samples", "count"), ("cpu", "nanoseconds"), 1),
            Unit::Hits => (("events", "count"), ("probe", "count"), 1),
            // Parca needs a period type, and Pyroscope recognizes waits by an empty one.
            Unit::WaitTime => (("off_cpu", "nanoseconds"), ("", ""), 0),
            Unit::WallTime => (("wall", "nanoseconds"), ("wall", "nanoseconds"), 1),
            Unit::Threads => (("threads", "count"), ("threads", "count"), 1),
        };
        let start = info.span.start.saturating_add(delay);
        Message::new()
            .message(SAMPLE_TYPE, &self.strings.pair(kind, unit))
            .fixed(TIME, start)
            .number(DURATION, info.span.end - info.span.start)
            .message(PERIOD_TYPE, &self.strings.pair(period_kind, period_unit))
            .number(PERIOD, period)
    }

    fn encode(self) -> Message {
        use field::dictionary::*;
        let tables = Message::new()
            .messages(MAPPINGS, self.mappings.iter())
            .messages(LOCATIONS, self.locations.iter())
            .messages(FUNCTIONS, self.functions.iter())
            // The schema also allows IDs of all zeros here, but Parca refuses those.
            .message(LINKS, &Message::new())
            .messages(ATTRIBUTES, self.attributes.iter())
            .messages(STACKS, self.stacks.iter());
        self.strings.append_to(tables, STRINGS)
    }
}

/// A label replaces the default attribute that has the same key.
fn resource(origin: &Origin) -> Message {
    use field::attribute::{KEY, VALUE};
    let mut attributes = BTreeMap::from([("service.name", "bidprof"), ("host.name", &origin.host)]);
    let labels = origin.labels.iter();
    attributes.extend(labels.map(|(key, value)| (&key[..], &value[..])));
    attributes.retain(|_, value| !value.is_empty());
    let attributes = attributes.into_iter().map(|(key, value)| {
        let key = Message::new().bytes(KEY, key.as_bytes());
        key.message(VALUE, &any_value(value))
    });
    Message::new().messages(field::resource::ATTRIBUTES, attributes)
}

/// Stacks that differ only in what OTLP lacks have equal keys.
#[derive(PartialEq, Eq, Hash)]
struct OtlpSample {
    /// An index into the dictionary.
    stack: u32,
    /// An index into the lists of attributes, which many samples share.
    attributes: u32,
}

pub struct EncodedPart {
    pub bytes: Vec<u8>,
    /// An estimate of its size as pprof, where each sample has its own stack and labels.
    pub pprof_size: usize,
}

pub fn encode(profile: &Profile) -> Vec<u8> {
    encode_part(profile, &profile.stacks, 0).bytes
}

/// Encodes some of the profile's stacks, dated `delay` nanoseconds later. There is one resource for
/// each host and set of labels.
pub fn encode_part(profile: &Profile, stacks: &[Stack], delay: u64) -> EncodedPart {
    use field::{request, resource_profiles, sample, scope, scope_profiles, stack};
    const PPROF_LABEL_SIZE: usize = 10;
    let mut dictionary = Dictionary::new();
    let mut locations = vec![None; profile.frames.len()];
    let mut attribute_lists = Interner::<Vec<u32>>::default();
    let mut owners = HashMap::default();
    let mut pprof_extra = 0;

    let mut samples = BTreeMap::<OriginIndex, IndexMap<OtlpSample, u64, RandomState>>::new();
    for it in stacks {
        let frames = profile.frames_of(it).iter().map(|&frame| {
            *locations[frame].get_or_insert_with(|| dictionary.location(profile, frame))
        });
        let encoded = Message::new().packed(stack::LOCATIONS, frames);
        let (size, known) = (encoded.0.len(), dictionary.stacks.len());
        let stack = dictionary.stacks.add(encoded);
        let owner = profile.owner(it);
        let attributes = *owners
            .entry(it.owner)
            .or_insert_with(|| attribute_lists.add(dictionary.sample_attributes(profile, owner)));
        let is_repeat = (stack as usize) < known;
        pprof_extra += PPROF_LABEL_SIZE * attribute_lists[attributes].len();
        pprof_extra += if is_repeat { size } else { 0 };

        let values = samples.entry(owner.origin).or_default();
        *values.entry(OtlpSample { stack, attributes }).or_default() += profile.weight(it);
    }

    let header = dictionary.header(profile, delay);
    let dictionary = dictionary.encode();
    let dictionary_digest = Sha1::new_with_prefix(&dictionary.0);
    let scope = Message::new()
        .bytes(scope::NAME, b"bidprof")
        .bytes(scope::VERSION, env!("CARGO_PKG_VERSION").as_bytes());
    let mut message = Message::new();
    for (origin, values) in samples {
        let mut body = header.clone();
        for (OtlpSample { stack, attributes }, value) in values {
            let attributes = attribute_lists[attributes].iter().copied();
            let sample = Message::new()
                .number(sample::STACK, stack)
                .packed(sample::ATTRIBUTES, attributes)
                .packed(sample::VALUES, [clamp_to_i64(value)]);
            body = body.message(field::profile::SAMPLES, &sample);
        }
        // The ID is a hash of the content, so that a server can drop a request that is sent twice.
        let resource = resource(&profile.origins[origin]);
        let digest = dictionary_digest.clone().chain_update(&resource.0);
        let digest = digest.chain_update(&body.0);
        let body = body.bytes(field::profile::ID, &digest.finalize()[..16]);
        let scoped = Message::new()
            .message(scope_profiles::SCOPE, &scope)
            .message(scope_profiles::PROFILES, &body);
        let part = Message::new()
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
