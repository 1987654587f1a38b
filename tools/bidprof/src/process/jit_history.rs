// SPDX-License-Identifier: GPL-2.0

//! Which name an address of generated code had when it was sampled.
//!
//! A map has no times. Most runtimes write a line as they generate its code, and the line is then
//! dated by when it turned up. Others buffer their lines, or write them all when asked, and then
//! the code can date from any time since the write before. So a name is provisional: a later write
//! can supply it or withdraw it.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::{Rc, Weak};
use std::sync::Arc;

use super::perf_map::{self, Batch, Entries, Entry, Name};
use crate::clock::{MILLISECOND, Time};

/// Each epoch has frames and stacks of its own in a recording, so they must not be too many.
const SHORTEST_EPOCH: Time = 250 * MILLISECOND;

#[derive(Clone, PartialEq, Eq)]
enum Naming {
    Named(Arc<Name>),
    /// The map has no line for it yet.
    Pending,
    /// Other code took the address, and it cannot be told which was sampled.
    Unknown,
}

/// Samples at one address that gain or lose their name together.
pub struct SampleGroup {
    naming: RefCell<Naming>,
    first: Cell<Time>,
    last: Cell<Time>,
    /// If it has been replaced, the time by which that was written. Otherwise 0.
    replaced_by: Cell<Time>,
}

#[derive(Default)]
pub struct History {
    entries: Entries,
    /// The groups that a later write can affect, by address. Recordings own them.
    groups: BTreeMap<u64, Vec<Weak<SampleGroup>>>,
    /// The size of `groups` at which those of closed recordings are dropped.
    prune_at: usize,
    last_sample: Time,
    /// The earliest time that the last write can have had.
    last_write: Time,
    /// Samples from here on are kept apart from earlier ones, whose names are more certain.
    epoch: Time,
    /// How often the map has been rewritten.
    version: u32,
    /// When the map's present content was begun, and when its previous content was.
    version_start: Option<Time>,
    previous_version_start: Option<Time>,
    /// Some line has turned up later than its code.
    is_buffered: bool,
    /// The map ends within a line, so the runtime holds more.
    is_cut: bool,
    reuses_addresses: bool,
}

impl History {
    pub fn add(&mut self, batch: Batch) {
        if batch.is_rewrite {
            self.begin_version();
        }
        self.version_start.get_or_insert(batch.span.start);
        self.is_cut = batch.is_cut;
        self.is_buffered |= batch.is_cut || self.names_earlier_samples(&batch);

        // Code that is generated and replaced within one write has hardly been written at once.
        let replaces_itself = batch.entries.regions().any(|(_, it)| it.replaced_by > 0);
        let is_late = self.is_buffered || batch.is_bulk || replaces_itself;
        let previous_write = self.previous_version_start.unwrap_or(self.last_write);
        let earliest_code = if is_late {
            previous_write
        } else {
            batch.span.start
        };
        for (addresses, entry) in batch.entries.regions() {
            for (_, groups) in self.groups.range_mut(addresses.clone()) {
                groups.retain(|group| {
                    group.upgrade().is_some_and(|group| {
                        group.apply(entry, earliest_code, previous_write, batch.span.end)
                    })
                });
            }
            let entry = Entry {
                version: self.version,
                ..entry.clone()
            };
            self.reuses_addresses |=
                perf_map::add(&mut self.entries, addresses, entry, batch.span.end);
        }
        self.last_write = batch.span.start;
        if is_late && batch.span.end >= self.epoch + SHORTEST_EPOCH {
            self.epoch = batch.span.end;
        }
    }

    /// Forgets the code that the previous content no longer had, and the samples from before it.
    fn begin_version(&mut self) {
        let regions = self.entries.regions();
        let outdated: Vec<_> = regions
            .filter(|(_, it)| it.version < self.version)
            .map(|(addresses, _)| addresses)
            .collect();
        outdated.into_iter().for_each(|it| self.entries.unmap(it));
        self.version += 1;
        self.previous_version_start = self.version_start.take();
        self.prune(self.previous_version_start.unwrap_or(0));
    }

    fn prune(&mut self, before: Time) {
        self.groups.retain(|_, groups| {
            groups.retain(|it| it.upgrade().is_some_and(|it| it.last.get() >= before));
            !groups.is_empty()
        });
        self.prune_at = 2 * self.groups.len();
    }

    fn names_earlier_samples(&self, batch: &Batch) -> bool {
        batch
            .entries
            .regions()
            .flat_map(|(addresses, _)| self.groups.range(addresses))
            .flat_map(|(_, groups)| groups.iter().filter_map(Weak::upgrade))
            .any(|it| *it.naming.borrow() == Naming::Pending && it.first.get() < batch.span.start)
    }

    fn naming(&self, address: u64, time: Time) -> Naming {
        let Some((entry, _)) = self.entries.find(address) else {
            return Naming::Pending;
        };
        if entry.version < self.version && self.version_start.is_some_and(|it| it <= time) {
            return Naming::Pending;
        }
        if entry.replaced_by > time {
            return Naming::Unknown;
        }
        Naming::Named(entry.name.clone())
    }

    /// The group of a sample. `None` if it will never have a name.
    pub fn sample(&mut self, address: u64, time: Time) -> Option<Rc<SampleGroup>> {
        self.last_sample = self.last_sample.max(time);
        let naming = self.naming(address, time);
        if naming == Naming::Unknown {
            return None;
        }
        if self.groups.len() > self.prune_at {
            self.prune(0);
        }

        let groups = self.groups.entry(address).or_default();
        let fits = |group: &Rc<SampleGroup>| {
            *group.naming.borrow() == naming
                && (group.last.get() < self.epoch) == (time < self.epoch)
        };
        let latest = groups.iter().rev().take(2);
        if let Some(group) = latest.filter_map(Weak::upgrade).find(fits) {
            group.first.set(group.first.get().min(time));
            group.last.set(group.last.get().max(time));
            return Some(group);
        }
        let group = Rc::new(SampleGroup {
            naming: naming.into(),
            first: time.into(),
            last: time.into(),
            replaced_by: 0.into(),
        });
        groups.retain(|it| it.strong_count() > 0);
        groups.push(Rc::downgrade(&group));
        Some(group)
    }

    /// By what has been read so far.
    pub fn name(&self, group: &SampleGroup) -> Option<Arc<Name>> {
        // A write after which no generated code ran may be the flush of a buffer at exit.
        if group.replaced_by.get() > self.last_sample {
            return None;
        }
        if self.is_cut && self.reuses_addresses && group.last.get() >= self.last_write {
            return None;
        }
        match &*group.naming.borrow() {
            Naming::Named(name) => Some(name.clone()),
            Naming::Pending | Naming::Unknown => None,
        }
    }
}

impl SampleGroup {
    /// Takes in a line for its address, whose code was generated from `earliest_code` to `written`.
    /// Returns whether later lines still matter.
    fn apply(
        &self,
        entry: &Entry,
        earliest_code: Time,
        previous_write: Time,
        written: Time,
    ) -> bool {
        let mut naming = self.naming.borrow_mut();
        match &*naming {
            Naming::Named(name) if *name == entry.name && entry.replaced_by == 0 => return true,
            Naming::Pending if entry.replaced_by <= self.first.get() => {
                *naming = Naming::Named(entry.name.clone());
                return true;
            }
            Naming::Named(_) if self.last.get() < previous_write => {}
            Naming::Named(_) if self.last.get() < earliest_code => self.replaced_by.set(written),
            _ => *naming = Naming::Unknown,
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::clock::SECOND;

    /// Runs events that are a second apart, and returns the first letter of each sample's name.
    /// `@ADDRESS` is a sample. `+LINES` is a write, `*LINES` a large one, and `=LINES` a large
    /// rewrite. Commas end lines, and a `~` at the end cuts the next line short.
    fn names(events: &str) -> String {
        let (mut history, mut groups) = (History::default(), Vec::new());
        for (second, event) in (1..).zip(events.split('|')) {
            let (time, (kind, rest)) = (second * SECOND, event.split_at(1));
            if kind == "@" {
                groups.push(history.sample(rest.parse().unwrap(), time));
                continue;
            }
            let mut batch = Batch {
                span: time..time + 1,
                is_bulk: kind != "+",
                is_rewrite: kind == "=",
                is_cut: rest.ends_with('~'),
                ..Batch::default()
            };
            for line in rest.trim_end_matches('~').split(',') {
                batch.add_line(line.as_bytes()).unwrap();
            }
            history.add(batch);
        }
        let letter = |group: &Option<Rc<SampleGroup>>| {
            let name = group.as_ref().and_then(|it| history.name(it));
            name.map_or('-', |it| char::from(it.0[0]))
        };
        groups.iter().map(letter).collect()
    }

    #[test]
    fn lines_that_are_written_at_once_keep_each_name() {
        assert_eq!(names("+0 8 a|@5|@1|+4 8 b|@5|@1|+4 8 c|@5|@20"), "aabac-");
    }

    #[test]
    fn a_late_line_names_earlier_samples_unless_the_address_had_two_names() {
        assert_eq!(names("@1|@9|+0 8 a,8 8 b,8 8 c|@9"), "a-c");
    }

    #[test]
    fn a_flush_withdraws_the_old_name_back_to_the_write_before() {
        assert_eq!(names("*0 8 a|@1|*10 8 x|@1|@16|*0 8 b|@1"), "a-xb");
    }

    #[test]
    fn a_small_write_is_late_if_earlier_ones_were() {
        assert_eq!(names("@1|+0 8 a|@1|+0 8 b|@1"), "a-b");
        assert_eq!(names("+0 8 a~|@1|+0 8 b|@1"), "-b");
    }

    #[test]
    fn a_flush_at_exit_withdraws_the_old_name() {
        assert_eq!(names("+0 8 a,8 8 x|@1|@9|+0 8 b"), "-x");
    }

    #[test]
    fn lines_that_never_come_cost_names_only_where_addresses_are_reused() {
        assert_eq!(names("*0 8 a~|@1"), "a");
        assert_eq!(names("*0 8 a|*0 8 b~|@1"), "-");
        assert_eq!(names("*0 8 a|*0 8 b~|@1|+8 8 x"), "b");
    }

    #[test]
    fn a_rewritten_map_tells_only_of_the_time_around_it() {
        assert_eq!(names("@1|*0 8 a|@1|=0 8 a|@1|=0 8 b|@1"), "aa-b");
        // Code that is gone has no name, and its successor's does not reach back.
        assert_eq!(names("*0 8 a|=8 8 x|@1"), "-");
        assert_eq!(names("@1|*8 8 x|@1|=0 8 b"), "-b");
        // The rewrite is read in two parts.
        assert_eq!(names("*0 8 x,8 8 a|@9|=0 8 x~|+8 8 b|@9"), "-b");
    }
}
