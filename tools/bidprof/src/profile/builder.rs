// SPDX-License-Identifier: GPL-2.0

//! Copies recordings' stacks, frames and objects into a profile, each distinct one once.

use std::hash::BuildHasher;

use anyhow::{Result, ensure};
use bidprof_format::{BuildId, FileKey, Identity, Object, ObjectKind, Recording, Segment};
use foldhash::HashMap;
use foldhash::fast::RandomState;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

use super::folding::fold_interpreters;
use super::interner::Interner;
use super::naming::PackedNames;
use super::sums::{SampleKey, Sums};
use super::{
    Frame, FrameIndex, Granularity, ObjectIndex, Origin, OriginIndex, OwnerIndex, Profile,
    SampleContext, Side, Stack, StackIndex, StringIndex, TimelineSample,
};
use crate::symbolize::{Locator, demangle};
use crate::text;

/// Limits on a profile's memory. Naming a frame takes some hundred bytes, and naming an object's
/// frames may take a process.
const MAX_FRAMES: usize = 1 << 23;
const MAX_OBJECTS: usize = 1 << 17;
/// The frames of all distinct stacks together, at 4 bytes each.
const MAX_STACK_FRAMES: usize = 1 << 29;
/// Escaping or demangling can make a name many times as long as it is in its recording.
const MAX_STRING_BYTES: usize = 256 << 20;

/// Objects with equal keys are the same file.
#[derive(PartialEq, Eq, Hash)]
struct MergeKey {
    kind: ObjectKind,
    id: Option<BuildId>,
    identity: Identity,
    segments: Vec<Segment>,
    /// Only for an object with no ID.
    path: Option<Vec<u8>>,
    /// Only for a file that the recorder did not read.
    file_key: Option<FileKey>,
}

impl MergeKey {
    fn of(object: &Object) -> Self {
        Self {
            kind: object.kind,
            id: object.id.clone(),
            identity: object.identity,
            segments: object.segments.clone(),
            path: object.id.is_none().then(|| object.path.clone()),
            file_key: (object.identity == Identity::Unread)
                .then(|| object.key.clone())
                .flatten(),
        }
    }
}

/// For each frame of a recording, the profile's frame. `None` if no counted sample has it.
pub type FrameMap = Vec<Option<FrameIndex>>;

#[derive(Default)]
pub struct Builder {
    pub profile: Profile,
    pub granularity: Granularity,
    /// The side that the next recording belongs to.
    pub side: Side,
    /// A stack that has interpreted frames loses the native frames of their interpreter.
    pub folds_interpreters: bool,
    pub packed: PackedNames,
    objects: HashMap<MergeKey, ObjectIndex>,
    /// For each object, the page size of the machine that recorded it.
    page_sizes: Vec<u64>,
    /// The objects that are not source files of an interpreted language.
    binaries: usize,
    string_bytes: usize,
    /// Finds a stack in the profile by its owner, its end and its frames.
    stacks: HashTable<StackIndex>,
    hasher: RandomState,
}

impl Builder {
    pub fn new(granularity: Granularity) -> Self {
        let mut builder = Self::default();
        builder.profile.strings = Interner::with_default();
        builder.profile.origins = Interner::with_default();
        Self {
            granularity,
            ..builder
        }
    }

    pub fn add_string(&mut self, text: String) -> Result<StringIndex> {
        let (known, length) = (self.profile.strings.len(), text.len());
        let index = self.profile.strings.add(text);
        if self.profile.strings.len() > known {
            self.string_bytes += length;
        }
        ensure!(
            self.string_bytes <= MAX_STRING_BYTES,
            "the names pass the limit of {} MiB",
            MAX_STRING_BYTES >> 20
        );
        Ok(index)
    }

    /// `objects` has the index of each of the recording's objects that was added before.
    fn add_frame(
        &mut self,
        recording: &Recording,
        frame: &bidprof_format::Frame,
        objects: &mut [Option<ObjectIndex>],
    ) -> Result<FrameIndex> {
        let object = &recording.objects[frame.object as usize];
        let index = *objects[frame.object as usize].get_or_insert_with(|| {
            *self.objects.entry(MergeKey::of(object)).or_insert_with(|| {
                self.profile.objects.push(object.clone());
                self.binaries += usize::from(!object.kind.is_interpreted());
                self.page_sizes.push(recording.info.page_size);
                ObjectIndex(self.profile.objects.len() as u32 - 1)
            })
        });
        let name = frame.symbol.map(|name| match object.kind {
            ObjectKind::Kernel => demangle(recording.string(name)),
            _ => text::printable(recording.string(name)),
        });
        let name = name.map(|it| self.add_string(it)).transpose()?;
        let frame = self.profile.frames.add(Frame {
            object: index,
            offset: frame.offset,
            is_raw: frame.raw,
            is_return_address: frame.return_address,
            recorded_name: name,
        });
        ensure!(
            self.profile.frames.len() <= MAX_FRAMES && self.binaries <= MAX_OBJECTS,
            "the report passes the limit of {MAX_FRAMES} distinct frames or of {MAX_OBJECTS} binaries"
        );
        Ok(frame)
    }

    fn add_owner(
        &mut self,
        recording: &Recording,
        key: SampleKey,
        origin: OriginIndex,
    ) -> Result<OwnerIndex> {
        let stack = &recording.stacks[key.stack as usize];
        let task = key.task.map(|it| recording.tasks[it as usize]);
        let (pid, tid) = match (task, self.granularity) {
            (None, _) | (_, Granularity::Stacks | Granularity::Origins) => (0, 0),
            (Some(task), Granularity::Processes) if task.tid != task.pid => (task.pid, 0),
            (Some(task), _) => (task.pid, task.tid),
        };
        let cgroup = task.and_then(|it| it.cgroup);
        let (side, source) = (self.side, &recording.sources[stack.source as usize]);
        let status = task.and_then(|it| it.status);
        let has_threads = self.granularity >= Granularity::Threads;
        let mut string = |bytes| self.add_string(text::printable(bytes));
        let owner = SampleContext {
            side,
            origin,
            cgroup: string(cgroup.map_or(b"", |it| recording.string(it)))?,
            pid,
            tid,
            thread: string(recording.string(stack.thread))?,
            source: string(&source.name)?,
            is_wait: source.kind.is_wait(),
            status: status.filter(|_| has_threads),
        };
        Ok(self.profile.owners.add(owner))
    }

    fn add_origin(&mut self, recording: &Recording) -> OriginIndex {
        if self.granularity == Granularity::Stacks {
            return OriginIndex::default();
        }
        let labels = recording.info.labels.iter();
        let labels = labels.map(|(key, value)| (text::printable(key), text::printable(value)));
        self.profile.origins.add(Origin {
            host: text::printable(&recording.info.host),
            labels: labels.collect(),
        })
    }

    /// Adds the stacks that have samples in `sums`. Fails if the profile passes a limit.
    pub fn add_stacks(&mut self, recording: &mut Recording, sums: Sums) -> Result<FrameMap> {
        if self.folds_interpreters {
            fold_interpreters(recording);
        }
        // The recording's stacks are appended as they are. The loop then turns their frames into
        // the profile's indices in place, and moves each new stack down over the stacks that were
        // dropped. A copy would double the memory that a large recording's stacks take.
        let mut all = std::mem::take(&mut self.profile.stack_frames);
        let (base, mut end) = (all.len(), all.len());
        let appended = std::mem::take(&mut recording.stack_frames).into_iter();
        ensure!(
            base + appended.len() <= MAX_STACK_FRAMES,
            "the distinct stacks pass the limit of {MAX_STACK_FRAMES} frames"
        );
        if base == 0 {
            // This reuses the recording's allocation.
            all = appended.map(FrameIndex).collect();
        } else {
            all.try_reserve(appended.len())?;
            all.extend(appended.map(FrameIndex));
        }

        let origin = self.add_origin(recording);
        let mut frames = vec![None; recording.frames.len()];
        let mut objects = vec![None; recording.objects.len()];
        let (mut owners, mut stacks) = (HashMap::default(), HashMap::default());
        // `range` is where the last stack's frames are now. Its samples may have several tasks.
        let (mut last_stack, mut range) = (None, 0..0);
        for (key, amount) in sums.sorted() {
            let stack = &recording.stacks[key.stack as usize];
            if last_stack.replace(key.stack) != Some(key.stack) {
                range = end..end + stack.frames.len();
                for (to, from) in range.clone().zip(stack.frames.clone()) {
                    let frame = all[base + from];
                    all[to] = match frames[frame] {
                        Some(known) => known,
                        None => {
                            let new = &recording.frames[frame];
                            *frames[frame].insert(self.add_frame(recording, new, &mut objects)?)
                        }
                    };
                }
            }
            let owner_key = (stack.thread, stack.source, key.task);
            let owner = match owners.entry(owner_key).or_default() {
                Some(known) => *known,
                unknown => *unknown.insert(self.add_owner(recording, key, origin)?),
            };
            let stack = Stack {
                owner,
                end: stack.end,
                amount,
                frames: range.start as u32..range.end as u32,
            };
            let known = self.profile.stacks.len();
            let index = self.add_stack(stack, &all);
            if self.profile.stacks.len() > known {
                end = range.end;
            }
            if self.granularity == Granularity::Timeline {
                stacks.insert(key, index);
            }
        }
        all.truncate(end);
        self.profile.stack_frames = all;
        let timeline = sums.timeline.iter().map(|(key, it)| TimelineSample {
            time: it.time,
            nanoseconds: it.amount.nanoseconds,
            stack: stacks[key],
        });
        self.profile.timeline.extend(timeline);
        Ok(frames)
    }

    /// If the profile has an equal stack, that one gets the samples.
    fn add_stack(&mut self, stack: Stack, stack_frames: &[FrameIndex]) -> StackIndex {
        let key = |it: &Stack| (it.owner, it.end, it.frames_in(stack_frames));
        let stacks = &mut self.profile.stacks;
        let entry = self.stacks.entry(
            self.hasher.hash_one(key(&stack)),
            |&it| key(&stacks[it]) == key(&stack),
            |&it| self.hasher.hash_one(key(&stacks[it])),
        );
        match entry {
            Entry::Occupied(known) => {
                stacks[*known.get()].amount.add(stack.amount);
                *known.get()
            }
            Entry::Vacant(free) => {
                stacks.push(stack);
                *free.insert(StackIndex(stacks.len() as u32 - 1)).get()
            }
        }
    }

    pub fn finish(mut self, locator: &Locator) -> Result<Profile> {
        self.profile
            .name_frames(&self.page_sizes, self.packed, locator)?;
        Ok(self.profile)
    }
}
