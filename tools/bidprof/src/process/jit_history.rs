// SPDX-License-Identifier: GPL-2.0

//! Which name an address of generated code had when it was sampled.
//!
//! A perf map has no times. Most runtimes write a line as they generate its code, so the time at
//! which the line appears dates the code. Others buffer their lines, or write them all on request:
//! then the code can date from any time since the previous write. So a sample's name is
//! provisional. A later write can supply it or withdraw it.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::{Rc, Weak};
use std::sync::Arc;

use super::perf_map::{self, JitName, MapEntries, MapEntry, MapUpdate};
use crate::clock::{MILLISECOND, Time};

/// Samples of different epochs get different frames and stacks, so short epochs bloat a recording.
const SHORTEST_EPOCH: Time = 250 * MILLISECOND;

#[derive(Clone, PartialEq, Eq)]
enum NameState {
    Named(Arc<JitName>),
    /// The map has no line for the address yet.
    Pending,
    /// Other code took the address, and it is not known which of the two was sampled.
    Unknown,
}

/// Samples at one address that gain or lose their name together.
pub struct SampleGroup {
    state: RefCell<NameState>,
    /// The times of the first and the last sample.
    first: Cell<Time>,
    last: Cell<Time>,
    /// If the address has since got another name, a time by which that was written. Otherwise 0.
    replaced_by: Cell<Time>,
}

#[derive(Default)]
pub struct NameHistory {
    entries: MapEntries,
    /// Keyed by address: the groups that a later write can affect. A group lives as long as a
    /// recording file uses it.
    groups: BTreeMap<u64, Vec<Weak<SampleGroup>>>,
    /// The size of `groups` at which the dead ones are next removed.
    prune_at: usize,
    last_sample: Time,
    /// The last write happened no earlier than this.
    last_write: Time,
    /// The start of the current epoch. Its samples join no earlier group, since a later write may
    /// withdraw their names but not those of earlier samples.
    epoch: Time,
    /// How often the map has been rewritten.
    version: u32,
    /// When the current version of the map began, and when the previous one did.
    version_start: Option<Time>,
    previous_version_start: Option<Time>,
    /// The runtime is known to write lines later than it generates their code.
    is_buffered: bool,
    /// The map ends within a line, so the runtime has more in its buffer.
    has_partial_line: bool,
    reuses_addresses: bool,
}

impl NameHistory {
    pub fn add(&mut self, update: MapUpdate) {
        if update.is_rewrite {
            self.begin_version();
        }
        self.version_start.get_or_insert(update.span.start);
        self.has_partial_line = update.has_partial_line;
        self.is_buffered |= update.has_partial_line || self.names_earlier_samples(&update);

        // If one write has two names for an address, the first must have been held back.
        let replaces_itself = update.entries.regions().any(|(_, it)| it.replaced_by > 0);
        let is_late = self.is_buffered || update.is_bulk || replaces_itself;
        let previous_write = self.previous_version_start.unwrap_or(self.last_write);
        let earliest_code = if is_late {
            previous_write
        } else {
            update.span.start
        };
        for (addresses, entry) in update.entries.regions() {
            for (_, groups) in self.groups.range_mut(addresses.clone()) {
                groups.retain(|group| {
                    group.upgrade().is_some_and(|group| {
                        group.apply_line(entry, earliest_code, previous_write, update.span.end)
                    })
                });
            }
            let entry = MapEntry {
                version: self.version,
                ..entry.clone()
            };
            self.reuses_addresses |=
                perf_map::add(&mut self.entries, addresses, entry, update.span.end);
        }
        self.last_write = update.span.start;
        if is_late && update.span.end >= self.epoch + SHORTEST_EPOCH {
            self.epoch = update.span.end;
        }
    }

    /// For a rewrite. Forgets the code that the previous version lacked, and the samples before it.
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

    /// Whether the update has a line for code that was sampled before the line was written.
    fn names_earlier_samples(&self, update: &MapUpdate) -> bool {
        update
            .entries
            .regions()
            .flat_map(|(addresses, _)| self.groups.range(addresses))
            .flat_map(|(_, groups)| groups.iter().filter_map(Weak::upgrade))
            .any(|it| {
                *it.state.borrow() == NameState::Pending && it.first.get() < update.span.start
            })
    }

    fn state(&self, address: u64, time: Time) -> NameState {
        let Some((entry, _)) = self.entries.find(address) else {
            return NameState::Pending;
        };
        if entry.version < self.version && self.version_start.is_some_and(|it| it <= time) {
            return NameState::Pending;
        }
        if entry.replaced_by > time {
            return NameState::Unknown;
        }
        NameState::Named(entry.name.clone())
    }

    /// Adds a sample to a group, and returns that. Returns `None` if it will never have a name.
    pub fn sample(&mut self, address: u64, time: Time) -> Option<Rc<SampleGroup>> {
        self.last_sample = self.last_sample.max(time);
        let state = self.state(address, time);
        if state == NameState::Unknown {
            return None;
        }
        if self.groups.len() > self.prune_at {
            self.prune(0);
        }

        let groups = self.groups.entry(address).or_default();
        let fits = |group: &Rc<SampleGroup>| {
            *group.state.borrow() == state && (group.last.get() < self.epoch) == (time < self.epoch)
        };
        let latest = groups.iter().rev().take(2);
        if let Some(group) = latest.filter_map(Weak::upgrade).find(fits) {
            group.first.set(group.first.get().min(time));
            group.last.set(group.last.get().max(time));
            return Some(group);
        }
        let group = Rc::new(SampleGroup {
            state: state.into(),
            first: time.into(),
            last: time.into(),
            replaced_by: 0.into(),
        });
        groups.retain(|it| it.strong_count() > 0);
        groups.push(Rc::downgrade(&group));
        Some(group)
    }

    /// The name of a group, judging by what has been read so far.
    pub fn name(&self, group: &SampleGroup) -> Option<Arc<JitName>> {
        // If no generated code ran after the replacing write, that may be a flush at exit, of lines
        // that are much older.
        if group.replaced_by.get() > self.last_sample {
            return None;
        }
        // The lines that are still buffered may rename any address.
        if self.has_partial_line && self.reuses_addresses && group.last.get() >= self.last_write {
            return None;
        }
        match &*group.state.borrow() {
            NameState::Named(name) => Some(name.clone()),
            NameState::Pending | NameState::Unknown => None,
        }
    }
}

impl SampleGroup {
    /// Applies a line for the group's address, whose code was generated between `earliest_code` and
    /// `written`. Returns whether later lines can still affect the group.
    fn apply_line(
        &self,
        entry: &MapEntry,
        earliest_code: Time,
        previous_write: Time,
        written: Time,
    ) -> bool {
        let mut state = self.state.borrow_mut();
        match &*state {
            NameState::Named(name) if *name == entry.name && entry.replaced_by == 0 => return true,
            NameState::Pending if entry.replaced_by <= self.first.get() => {
                *state = NameState::Named(entry.name.clone());
                return true;
            }
            NameState::Named(_) if self.last.get() < previous_write => {}
            NameState::Named(_) if self.last.get() < earliest_code => self.replaced_by.set(written),
            _ => *state = NameState::Unknown,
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
        let (mut history, mut groups) = (NameHistory::default(), Vec::new());
        for (second, event) in (1..).zip(events.split('|')) {
            let (time, (kind, rest)) = (second * SECOND, event.split_at(1));
            if kind == "@" {
                groups.push(history.sample(rest.parse().unwrap(), time));
                continue;
            }
            let mut update = MapUpdate {
                span: time..time + 1,
                is_bulk: kind != "+",
                is_rewrite: kind == "=",
                has_partial_line: rest.ends_with('~'),
                ..MapUpdate::default()
            };
            for line in rest.trim_end_matches('~').split(',') {
                update.add_line(line.as_bytes()).unwrap();
            }
            history.add(update);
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
