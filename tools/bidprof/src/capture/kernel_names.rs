// SPDX-License-Identifier: GPL-2.0

//! Asks the kernel for the name of one of its addresses: see `bpf/symbols.h`.

use libbpf_rs::query::{ProgInfoIter, ProgInfoQueryOptions};
use libbpf_rs::{MapCore, MapFlags, ProgramInput};

use super::bpf::Recorder;
use super::events::until_nul;
use super::skeleton::types;
use crate::clock::Time;

#[derive(Debug, PartialEq, Eq)]
pub struct KernelName {
    pub function: String,
    /// Of the address in the function.
    pub offset: u64,
    pub module: Option<String>,
    /// When the module was loaded, or 0 if that was before the recording.
    pub since: Time,
}

/// Such as `work+0x1f/0x80 [module]`. An unknown address is only a number.
fn parse(text: &str) -> Option<KernelName> {
    let (function, rest) = text.split_once("+0x")?;
    let (offset, rest) = rest.split_once('/')?;
    let module = rest
        .split_once('[')
        .and_then(|(_, rest)| rest.split([']', ' ']).next());
    Some(KernelName {
        function: function.to_owned(),
        offset: u64::from_str_radix(offset, 16).ok()?,
        module: module.map(str::to_owned),
        since: 0,
    })
}

/// A function of a BPF program.
pub struct BpfFunction {
    pub address: u64,
    pub size: u32,
    pub name: String,
}

impl Recorder {
    /// Those that are loaded now. Listing them needs CAP_SYS_ADMIN.
    pub fn bpf_functions(&self) -> impl Iterator<Item = BpfFunction> {
        let options = ProgInfoQueryOptions::default()
            .include_jited_ksyms(true)
            .include_jited_func_lens(true);
        let programs = ProgInfoIter::with_query_opts(options);
        let functions = programs.flat_map(|it| it.jited_ksyms.into_iter().zip(it.jited_func_lens));
        functions.filter_map(|(address, size)| {
            let address = address as u64;
            let name = self.kernel_name(address)?.function;
            Some(BpfFunction {
                address,
                size,
                name,
            })
        })
    }

    pub fn kernel_name(&self, address: u64) -> Option<KernelName> {
        let mut arguments = address.to_ne_bytes();
        let input = ProgramInput {
            context_in: Some(&mut arguments),
            ..Default::default()
        };
        let output = self.skeleton.progs.name_address.test_run(input).ok()?;
        // SAFETY: The pointer comes from a reference. The read is volatile as BPF writes there.
        let symbol = unsafe { std::ptr::read_volatile(&self.globals().symbol) };
        let text = String::from_utf8_lossy(until_nul(&symbol.text));
        let mut name = parse(&text).filter(|_| output.return_value == 0)?;

        if let Some(module) = &name.module {
            let (mut key, mut since) = (types::module_name::default().text, [0; 8]);
            key.get_mut(..module.len())?
                .copy_from_slice(module.as_bytes());
            self.skeleton
                .maps
                .load_times
                .lookup_into(&key, &mut since, MapFlags::ANY)
                .ok()?;
            name.since = Time::from_ne_bytes(since);
        }
        Some(name)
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
