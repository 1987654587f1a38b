// SPDX-License-Identifier: GPL-2.0

//! Asks the kernel for the symbol at one of its addresses. `bpf/symbols.h` is the BPF half.

use std::ops::Range;

use libbpf_rs::ProgramInput;
use libbpf_rs::query::{ProgInfoIter, ProgInfoQueryOptions};

use super::bpf::{Recorder, lookup_time};
use super::events::until_nul;
use crate::clock::Time;
use crate::skeleton::types;

#[derive(Debug, PartialEq)]
pub struct KernelSymbol {
    pub function: String,
    /// From the start of the function. For the kernel's image, `objects::kernel` then makes it
    /// count from the start of that.
    pub offset: u64,
    /// `None` for the kernel's image.
    pub module: Option<String>,
    /// When its module was loaded, or 0 if before the recording. Earlier samples are in other code.
    pub loaded_at: Time,
}

/// Parses text such as `work+0x1f/0x80 [module]`. An unknown address is only a number.
fn parse(text: &str) -> Option<KernelSymbol> {
    let (function, rest) = text.split_once("+0x")?;
    let (offset, rest) = rest.split_once('/')?;
    let module = rest
        .split_once('[')
        .and_then(|(_, rest)| rest.split([']', ' ']).next());
    Some(KernelSymbol {
        function: function.to_owned(),
        offset: u64::from_str_radix(offset, 16).ok()?,
        module: module.map(str::to_owned),
        loaded_at: 0,
    })
}

/// A function of a BPF program, or a trampoline.
pub struct BpfFunction {
    pub addresses: Range<u64>,
    pub name: String,
}

impl BpfFunction {
    pub fn new(address: u64, size: u32, name: String) -> Self {
        let addresses = address..address.saturating_add(size.into());
        Self { addresses, name }
    }
}

impl Recorder {
    /// The functions that are loaded now. Listing them needs CAP_SYS_ADMIN.
    pub fn bpf_functions(&self) -> impl Iterator<Item = BpfFunction> {
        let options = ProgInfoQueryOptions::default()
            .include_jited_ksyms(true)
            .include_jited_func_lens(true);
        let programs = ProgInfoIter::with_query_opts(options);
        let functions = programs.flat_map(|it| it.jited_ksyms.into_iter().zip(it.jited_func_lens));
        functions.filter_map(|(address, size)| {
            let name = self.kernel_symbol(address as u64)?.function;
            Some(BpfFunction::new(address as u64, size, name))
        })
    }

    pub fn kernel_symbol(&self, address: u64) -> Option<KernelSymbol> {
        let mut arguments = address.to_ne_bytes();
        let input = ProgramInput {
            context_in: Some(&mut arguments),
            ..Default::default()
        };
        let output = self.skeleton.progs.symbolize_address.test_run(input).ok()?;
        if output.return_value != 0 {
            return None;
        }
        // SAFETY: The pointer comes from a reference. The read is volatile as BPF writes there.
        let printed = unsafe { std::ptr::read_volatile(&self.globals().symbol) };
        let mut symbol = parse(&String::from_utf8_lossy(until_nul(&printed.text)))?;
        if let Some(module) = symbol.module.as_ref().map(String::as_bytes) {
            let mut key = types::module_name::default().text;
            key.get_mut(..module.len())?.copy_from_slice(module);
            symbol.loaded_at = lookup_time(&self.skeleton.maps.load_times, &key).unwrap_or(0);
        }
        Some(symbol)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_forms_that_the_kernel_prints() {
        let parts = |text| parse(text).map(|it| (it.function, it.offset, it.module));
        assert_eq!(parts("f.cold+0x1f/0x80"), Some(("f.cold".into(), 31, None)));
        for text in ["f+0x0/0x8 [xfs]", "f+0x0/0x8 [xfs 0123abcd]"] {
            assert_eq!(parts(text), Some(("f".into(), 0, Some("xfs".into()))));
        }
        assert_eq!(parts("0xffffffffc0001000"), None);
    }
}
