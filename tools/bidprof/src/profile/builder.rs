// SPDX-License-Identifier: GPL-2.0

//! Copies recordings' stacks, frames and objects into a profile, each distinct one once.

use std::hash::BuildHasher;

use anyhow::Result;
use bidprof_format::{BuildId, FileKey, Frame, Identity, Object, ObjectKind, ReadError, Recording};
use foldhash::HashMap;
use foldhash::fast::RandomState;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

use super::interner::Interner;
use super::packed::{Packed, unpack};
use super::{Amount, Keep, Origin, Owner, Profile, Side, Stack};
use crate::symbolize::Locator;
use crate::text;

/// The frames of all distinct stacks together, at 4 bytes each.
const MAX_STACK_FRAMES: usize = 1 << 29;

/// Objects with equal keys are one file. The path counts only where there is no ID.
#[derive(PartialEq, Eq, Hash)]
struct ObjectIdentity {
    kind: u8,
    id: Option<BuildId>,
    identity: Identity,
    segments: Vec<[u64; 3]>,
    path: Vec<u8>,
    /// Only of an unread file.
    file_key: Option<FileKey>,
}

fn key_of(object: &Object) -> ObjectIdentity {
    let segments = object
        .segments
        .iter()
        .map(|it| [it.offset, it.address, it.size]);
    let path = if object.id.is_some() {
        &[][..]
    } else {
        &object.path
    };
    let is_unread = object.identity == Identity::Unread;
    ObjectIdentity {
        kind: object.kind as u8,
        id: object.id.clone(),
        identity: object.identity,
        segments: segments.collect(),
        path: path.to_vec(),
        file_key: if is_unread { object.key.clone() } else { None },
    }
}

/// What counts of one recording's samples, by that recording's indices.
#[derive(Default)]
pub struct Sums {
    /// By stack, where tasks are not told apart.
    of_stack: Vec<Amount>,
    /// Pairs of a stack and a task, where they are.
    pairs: Interner<(u32, u32)>,
    of_pair: Vec<Amount>,
}

fn add_at(amounts: &mut Vec<Amount>, index: u32, amount: Amount) {
    amounts.resize(amounts.len().max(index as usize + 1), Amount::default());
    amounts[index as usize].add(amount);
}

impl Sums {
    /// Returns the index of the pair, if there is a task.
    pub fn add(&mut self, stack: u32, task: Option<u32>, amount: Amount) -> Option<u32> {
        let pair = task.map(|task| self.pairs.add((stack, task)));
        match pair {
            Some(pair) => add_at(&mut self.of_pair, pair, amount),
            None => add_at(&mut self.of_stack, stack, amount),
        }
        pair
    }
}

pub struct Builder {
    pub profile: Profile,
    pub keep: Keep,
    pub side: Side,
    objects: HashMap<ObjectIdentity, u32>,
    /// By object.
    page_sizes: Vec<u64>,
    /// By frame.
    packed: HashMap<u32, Packed>,
    /// Indices into `profile.stacks`.
    stacks: HashTable<u32>,
    state: RandomState,
}

impl Builder {
    pub fn new(keep: Keep) -> Self {
        Self {
            profile: Profile {
                strings: Interner::starting_with(String::new()),
                origins: Interner::starting_with(Origin::default()),
                ..Profile::default()
            },
            keep,
            side: Side::Main,
            objects: HashMap::default(),
            page_sizes: Vec::new(),
            packed: HashMap::default(),
            stacks: HashTable::new(),
            state: RandomState::default(),
        }
    }

    pub fn add_packed_names(&mut self, name: &str, names: &[u8], frames: &[Option<u32>]) {
        let keep = |frame: u32, packed: Packed| {
            if let Some(frame) = frames[frame as usize] {
                if self
                    .packed
                    .get(&frame)
                    .is_none_or(|known| known.missing.is_some())
                {
                    self.packed.insert(frame, packed);
                }
            }
        };
        if !names.is_empty() && unpack(names, frames.len(), keep).is_none() {
            self.profile.about.warnings.add(format!(
                "the names that were packed into {name} are damaged"
            ));
        }
    }

    fn add_frame(
        &mut self,
        recording: &Recording,
        frame: &Frame,
        objects: &mut [Option<u32>],
    ) -> u32 {
        let Profile {
            strings,
            frames,
            objects: merged,
            ..
        } = &mut self.profile;
        let object = &recording.objects[frame.object as usize];
        let index = *objects[frame.object as usize].get_or_insert_with(|| {
            *self.objects.entry(key_of(object)).or_insert_with(|| {
                merged.push(object.clone());
                self.page_sizes.push(recording.info.page_size);
                merged.len() as u32 - 1
            })
        });
        let symbol = frame.symbol.map(|it| {
            let name = &recording.strings[it as usize];
            strings.add(match object.kind {
                ObjectKind::Kernel => crate::symbolize::demangle(name),
                _ => text::printable(name),
            })
        });
        frames.add(Frame {
            object: index,
            symbol,
            ..*frame
        })
    }

    fn add_owner(
        &mut self,
        recording: &Recording,
        stack: u32,
        task: Option<u32>,
        origin: u32,
    ) -> u32 {
        let mut string = |bytes: &[u8]| self.profile.strings.add(text::printable(bytes));
        let stack = &recording.stacks[stack as usize];
        let task = task.map(|it| recording.tasks[it as usize]);
        let from = |least| task.filter(|_| self.keep >= least);
        let owner = Owner {
            side: self.side,
            origin,
            cgroup: task
                .and_then(|it| it.cgroup)
                .map_or(0, |it| string(&recording.strings[it as usize])),
            pid: from(Keep::Processes).map_or(0, |it| it.pid),
            tid: from(Keep::Processes)
                .filter(|it| self.keep >= Keep::Threads || it.tid == it.pid)
                .map_or(0, |it| it.tid),
            thread: string(&recording.strings[stack.thread as usize]),
            source: string(&recording.sources[stack.source as usize].name),
        };
        self.profile.owners.add(owner)
    }

    fn add_origin(&mut self, recording: &Recording) -> u32 {
        if self.keep == Keep::Stacks {
            return 0;
        }
        let labels = recording.info.labels.iter();
        self.profile.origins.add(Origin {
            host: text::printable(&recording.info.host),
            labels: labels
                .map(|(key, value)| (text::printable(key), text::printable(value)))
                .collect(),
        })
    }

    /// Returns the profile's stack for each pair in `sums`. Sets `frames` to the profile's frame for
    /// each of the recording's that is used.
    pub fn add_stacks(
        &mut self,
        recording: &mut Recording,
        sums: &Sums,
        frames: &mut [Option<u32>],
    ) -> Result<Vec<u32>, ReadError> {
        // The recording's frames are renumbered where they are, and those of new stacks move up
        // over the rest. So a single large recording takes its memory only once.
        let mut all = std::mem::take(&mut self.profile.stack_frames);
        let (base, mut end) = (all.len(), all.len());
        let own = std::mem::take(&mut recording.stack_frames);
        if base + own.len() > MAX_STACK_FRAMES || base > 0 && all.try_reserve(own.len()).is_err() {
            return Err(ReadError::TooLarge);
        }
        if base == 0 {
            all = own
        } else {
            all.extend(own)
        }

        let mut pairs: Vec<_> = (0..)
            .zip(sums.pairs.iter())
            .map(|(index, &pair)| (pair, index))
            .collect();
        pairs.sort_unstable();
        let (mut pairs, mut of_pair) = (pairs.into_iter().peekable(), vec![0; sums.pairs.len()]);
        let mut objects = vec![None; recording.objects.len()];
        let mut owners = HashMap::default();
        let origin = self.add_origin(recording);
        let mut shares = Vec::new();
        for (index, stack) in (0..).zip(&recording.stacks) {
            let whole = sums
                .of_stack
                .get(index as usize)
                .filter(|it| it.samples > 0);
            shares.extend(whole.map(|&amount| (None, amount)));
            while let Some(((_, task), pair)) = pairs.next_if(|((stack, _), _)| *stack == index) {
                shares.push((Some((task, pair)), sums.of_pair[pair as usize]));
            }
            if shares.is_empty() {
                continue;
            }
            let range = end..end + stack.frames.len();
            for (to, from) in range.clone().zip(stack.frames.clone()) {
                let frame = all[base + from] as usize;
                let add = || self.add_frame(recording, &recording.frames[frame], &mut objects);
                all[to] = *frames[frame].get_or_insert_with(add);
            }
            for (part, amount) in shares.drain(..) {
                let task = part.map(|(task, _)| task);
                let owner = owners.entry((stack.thread, stack.source, task));
                let owner =
                    *owner.or_insert_with(|| self.add_owner(recording, index, task, origin));
                let frames = range.start as u32..range.end as u32;
                let (merged, is_new) = self.add_stack(
                    Stack {
                        owner,
                        end: stack.end,
                        amount,
                        frames,
                    },
                    &all,
                );
                end = if is_new { range.end } else { end };
                if let Some((_, pair)) = part {
                    of_pair[pair as usize] = merged;
                }
            }
        }
        all.truncate(end);
        self.profile.stack_frames = all;
        Ok(of_pair)
    }

    /// Returns its index, and whether it is new.
    fn add_stack(&mut self, stack: Stack, all: &[u32]) -> (u32, bool) {
        let key = |it: &Stack| {
            (
                it.owner,
                it.end,
                &all[it.frames.start as usize..it.frames.end as usize],
            )
        };
        let stacks = &mut self.profile.stacks;
        let entry = self.stacks.entry(
            self.state.hash_one(key(&stack)),
            |&index| key(&stacks[index as usize]) == key(&stack),
            |&index| self.state.hash_one(key(&stacks[index as usize])),
        );
        match entry {
            Entry::Occupied(old) => {
                stacks[*old.get() as usize].amount.add(stack.amount);
                (*old.get(), false)
            }
            Entry::Vacant(free) => {
                stacks.push(stack);
                (*free.insert(stacks.len() as u32 - 1).get(), true)
            }
        }
    }

    pub fn finish(self, locator: &Locator) -> Result<Profile> {
        let Self {
            mut profile,
            page_sizes,
            packed,
            ..
        } = self;
        profile.name_frames(&page_sizes, packed, locator)?;
        Ok(profile)
    }
}
