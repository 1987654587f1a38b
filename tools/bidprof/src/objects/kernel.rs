// SPDX-License-Identifier: GPL-2.0

//! Names for kernel addresses.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::rc::Rc;

use foldhash::HashMap;

use crate::capture::kernel_names::KernelName;
use crate::clock::Time;

const BPF: &str = "bpf";
const MAX_REMEMBERED: usize = 1 << 16;

/// No offset tells where the kernel lies in memory.
#[derive(Debug, PartialEq, Eq)]
pub struct KernelPlace {
    /// `None` for the kernel's image.
    pub module: Option<String>,
    pub function: String,
    /// From the start of the image, or else of the function.
    pub offset: u64,
    /// Before this time, the address may have been something else's.
    pub since: Time,
}

/// The start of the image is among the first symbols. It is 0 for who may not see addresses.
pub fn image_start() -> Option<u64> {
    let lines = BufReader::new(File::open("/proc/kallsyms").ok()?).lines();
    let line = lines
        .map_while(Result::ok)
        .find(|it| it.ends_with(" _text") || it.ends_with(" _stext"))?;
    u64::from_str_radix(line.split(' ').next()?, 16)
        .ok()
        .filter(|&start| start != 0)
}

/// The kernel names these as if they were in its image.
fn is_generated(function: &str) -> bool {
    let is_tag = |rest: &str| {
        rest.get(..16)
            .is_some_and(|tag| tag.bytes().all(|it| it.is_ascii_hexdigit()))
    };
    let is_number = |rest: &str| rest.starts_with(|it: char| it.is_ascii_digit());
    function.strip_prefix("bpf_prog_").is_some_and(is_tag)
        || function
            .strip_prefix("bpf_trampoline_")
            .is_some_and(is_number)
        || function.starts_with("bpf_dispatcher_") && !function.ends_with("_func")
}

pub struct KernelSymbols {
    ask: Box<dyn Fn(u64) -> Option<KernelName>>,
    image_start: Option<u64>,
    known: HashMap<u64, Option<Rc<KernelPlace>>>,
    /// BPF programs and trampolines made since the start, which may be gone when the kernel is
    /// asked. By address: their end, name and birth.
    added: BTreeMap<u64, (u64, String, Time)>,
    /// Changes when a place outside the image may have.
    pub generation: u64,
}

impl KernelSymbols {
    pub fn new(ask: Box<dyn Fn(u64) -> Option<KernelName>>, image_start: Option<u64>) -> Self {
        Self {
            ask,
            image_start,
            known: HashMap::default(),
            added: BTreeMap::new(),
            generation: 0,
        }
    }

    pub fn forget_modules(&mut self) {
        self.generation += 1;
        self.known
            .retain(|_, place| place.as_ref().is_some_and(|it| it.module.is_none()));
    }

    pub fn add(&mut self, time: Time, address: u64, size: u32, name: &[u8]) {
        let end = address.saturating_add(size.into());
        self.added
            .retain(|&start, old| start >= end || old.0 <= address);
        self.added
            .insert(address, (end, String::from_utf8_lossy(name).into(), time));
        self.generation += 1;
        self.known
            .retain(|known, _| !(address..end).contains(known));
    }

    /// What was at `address` at `time`.
    pub fn place(&mut self, address: u64, time: Time) -> Option<Rc<KernelPlace>> {
        if !self.known.contains_key(&address) {
            if self.known.len() == MAX_REMEMBERED {
                self.known.clear();
            }
            self.known.insert(address, self.find(address).map(Rc::new));
        }
        self.known[&address]
            .clone()
            .filter(|place| place.since <= time)
    }

    fn find(&self, address: u64) -> Option<KernelPlace> {
        let added = self.added.range(..=address).next_back();
        if let Some((start, (_, name, since))) = added.filter(|(_, it)| address < it.0) {
            let (module, function) = (Some(BPF.into()), name.clone());
            return Some(KernelPlace {
                module,
                function,
                offset: address - start,
                since: *since,
            });
        }
        let KernelName {
            function,
            offset,
            module,
            since,
        } = (self.ask)(address)?;
        let module = module.or(is_generated(&function).then(|| BPF.into()));
        let in_image = self
            .image_start
            .filter(|_| module.is_none())
            .and_then(|start| address.checked_sub(start));
        Some(KernelPlace {
            module,
            function,
            offset: in_image.unwrap_or(offset),
            since,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn symbols() -> KernelSymbols {
        let ask = |address: u64| {
            let (function, module, since) = match address >> 12 {
                1 => ("bpf_prog_run", None, 0),
                2 => ("bpf_prog_0123456789abcdef_f", None, 0),
                3 => ("work", Some("tan".to_owned()), 50),
                _ => return None,
            };
            Some(KernelName {
                function: function.into(),
                offset: 4,
                module,
                since,
            })
        };
        KernelSymbols::new(Box::new(ask), Some(0x1000))
    }

    #[test]
    fn no_offset_outside_the_image_counts_from_the_image() {
        let offsets = [0x1234, 0x2234, 0x3234].map(|it| symbols().place(it, 99).unwrap().offset);
        assert_eq!(offsets, [0x234, 4, 4]);
    }

    #[test]
    fn a_module_does_not_name_what_ran_at_its_address_before_it() {
        let symbols = &mut symbols();
        assert_eq!(symbols.place(0x3234, 49), None);
        assert_eq!(symbols.place(0x3234, 51).unwrap().function, "work");
    }
}
