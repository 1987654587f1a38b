// SPDX-License-Identifier: GPL-2.0

//! A cache of the kernel's symbols, which follows modules and BPF programs as they come and go.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::rc::Rc;

use foldhash::HashMap;

use crate::capture::kernel_symbols::{BpfFunction, KernelSymbol};
use crate::clock::Time;

/// The name of the module that BPF code is said to be in.
const BPF: &str = "bpf";
/// Samples hit new addresses for as long as a recording runs, and each takes about 160 bytes.
pub const MAX_CACHED_SYMBOLS: usize = 1 << 14;

/// The address of the kernel's image. `None` if this user may not see kernel addresses.
pub fn image_start() -> Option<u64> {
    let lines = BufReader::new(File::open("/proc/kallsyms").ok()?).lines();
    let mut lines = lines.map_while(Result::ok);
    let line = lines.find(|it| it.ends_with(" _text") || it.ends_with(" _stext"))?;
    let start = u64::from_str_radix(line.split(' ').next()?, 16).ok()?;
    (start != 0).then_some(start)
}

/// Whether a function is generated for BPF. The kernel names those as if they were in its image.
fn is_bpf_code(function: &str) -> bool {
    let tag = function
        .strip_prefix("bpf_prog_")
        .and_then(|it| it.get(..16));
    let number = function.strip_prefix("bpf_trampoline_");
    tag.is_some_and(|tag| tag.bytes().all(|it| it.is_ascii_hexdigit()))
        || number.is_some_and(|it| it.starts_with(|it: char| it.is_ascii_digit()))
        || function.starts_with("bpf_dispatcher_") && !function.ends_with("_func")
}

type AskKernel = Box<dyn Fn(u64) -> Option<KernelSymbol>>;

pub struct KernelSymbols {
    ask_kernel: AskKernel,
    image_start: Option<u64>,
    cache: HashMap<u64, Option<Rc<KernelSymbol>>>,
    /// Keyed by address, with the time of each load. One may be unloaded before it is looked up.
    bpf_functions: BTreeMap<u64, (BpfFunction, Time)>,
}

impl KernelSymbols {
    pub fn new(ask_kernel: AskKernel, image_start: Option<u64>) -> Self {
        Self {
            ask_kernel,
            image_start,
            cache: HashMap::default(),
            bpf_functions: BTreeMap::new(),
        }
    }

    /// For when a module has been loaded, perhaps where other code was.
    pub fn forget_modules(&mut self) {
        self.cache
            .retain(|_, symbol| symbol.as_ref().is_some_and(|it| it.module.is_none()));
    }

    pub fn add_bpf_function(&mut self, function: BpfFunction, loaded_at: Time) {
        let new = &function.addresses;
        self.cache.retain(|address, _| !new.contains(address));
        self.bpf_functions
            .retain(|&start, (old, _)| start >= new.end || old.addresses.end <= new.start);
        self.bpf_functions.insert(new.start, (function, loaded_at));
    }

    /// The code that was at `address` at `time`. In the kernel's image, the offset is from the
    /// start of the image, and elsewhere from that of the function. So no offset reveals where the
    /// kernel lies in memory.
    pub fn lookup(&mut self, address: u64, time: Time) -> Option<Rc<KernelSymbol>> {
        let symbol = self.cache.get(&address).cloned().unwrap_or_else(|| {
            if self.cache.len() == MAX_CACHED_SYMBOLS {
                self.cache.clear();
            }
            let symbol = self.find(address).map(Rc::new);
            self.cache.insert(address, symbol.clone());
            symbol
        });
        symbol.filter(|it| it.loaded_at <= time)
    }

    fn find(&self, address: u64) -> Option<KernelSymbol> {
        match self.bpf_functions.range(..=address).next_back() {
            Some((start, (function, loaded_at))) if address < function.addresses.end => {
                Some(KernelSymbol {
                    function: function.name.clone(),
                    offset: address - start,
                    module: Some(BPF.into()),
                    loaded_at: *loaded_at,
                })
            }
            _ => {
                let mut symbol = (self.ask_kernel)(address)?;
                if symbol.module.is_none() && is_bpf_code(&symbol.function) {
                    symbol.module = Some(BPF.into());
                }
                if let (None, Some(start)) = (&symbol.module, self.image_start) {
                    symbol.offset = address.checked_sub(start).unwrap_or(symbol.offset);
                }
                Some(symbol)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn symbols() -> KernelSymbols {
        let ask = |address: u64| {
            let (function, module, loaded_at) = match address >> 12 {
                1 => ("bpf_prog_run", None, 0),
                2 => ("bpf_prog_0123456789abcdef_f", None, 0),
                3 => ("work", Some("tan".to_owned()), 50),
                _ => return None,
            };
            Some(KernelSymbol {
                function: function.into(),
                offset: 4,
                module,
                loaded_at,
            })
        };
        KernelSymbols::new(Box::new(ask), Some(0x1000))
    }

    #[test]
    fn no_offset_outside_the_image_counts_from_the_image() {
        let offsets = [0x1234, 0x2234, 0x3234].map(|it| symbols().lookup(it, 99).unwrap().offset);
        assert_eq!(offsets, [0x234, 4, 4]);
    }

    #[test]
    fn endless_new_addresses_take_bounded_memory() {
        let symbols = &mut symbols();
        for address in 0..3 * MAX_CACHED_SYMBOLS as u64 {
            symbols.lookup(address, 99);
            assert!(symbols.cache.len() <= MAX_CACHED_SYMBOLS);
        }
        assert_eq!(symbols.lookup(0x3234, 99).unwrap().function, "work");
    }

    #[test]
    fn a_module_does_not_name_what_ran_at_its_address_before_it() {
        let symbols = &mut symbols();
        assert_eq!(symbols.lookup(0x3234, 49), None);
        assert_eq!(symbols.lookup(0x3234, 51).unwrap().function, "work");
    }
}
