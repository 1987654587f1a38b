// SPDX-License-Identifier: GPL-2.0

//! Names for kernel addresses.

use std::collections::BTreeMap;
use std::fs;
use std::ops::Range;
use std::time::{Duration, Instant};

use crate::text::say;

/// kallsyms has no sizes. Outside the kernel's image the next symbol may be far off.
const LONGEST_FUNCTION: u64 = 64 << 10;
const MODULE_CHECK_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
struct Table {
    text: Vec<u8>,
    /// Sorted addresses, each with the place of its name in `text`; empty for data.
    symbols: Vec<(u64, Range<usize>)>,
    image: Range<u64>,
}

impl Table {
    fn parse(text: Vec<u8>) -> Self {
        let mut table = Self::default();
        let mut line_start = 0;
        for line in text.split(|&byte| byte == b'\n') {
            if let Some((address, kind, name)) = parse_line(line) {
                match &line[name.clone()] {
                    b"_text" | b"_stext" if table.image.start == 0 => table.image.start = address,
                    b"_etext" => table.image.end = address,
                    _ => {}
                }
                let is_code = b"tTwW".contains(&kind) && address != table.image.end;
                let length = if is_code { name.len() } else { 0 };
                let start = line_start + name.start;
                table.symbols.push((address, start..start + length));
            }
            line_start += line.len() + 1;
        }
        // Of several names for one address the last is used: `memcpy`, not `__pi_memcpy`.
        let plainness = |name: &Range<usize>| {
            let name = &text[name.clone()];
            (!name.is_empty(), !name.starts_with(b"_"))
        };
        let order = |a: &(u64, _), b: &(u64, _)| {
            a.0.cmp(&b.0)
                .then_with(|| plainness(&a.1).cmp(&plainness(&b.1)))
        };
        table.symbols.sort_by(order);
        table.text = text;
        table
    }

    fn name(&self, address: u64) -> Option<&[u8]> {
        let after = self.symbols.partition_point(|(start, _)| *start <= address);
        let (start, name) = self.symbols.get(after.checked_sub(1)?)?;
        let is_near = self.image.contains(&address) || address - start < LONGEST_FUNCTION;
        (is_near && !name.is_empty()).then(|| &self.text[name.clone()])
    }
}

/// Gives nothing for an address that the kernel hides as 0.
fn parse_line(line: &[u8]) -> Option<(u64, u8, Range<usize>)> {
    let space = line.iter().position(|&byte| byte == b' ')?;
    let address = u64::from_str_radix(std::str::from_utf8(&line[..space]).ok()?, 16).ok()?;
    let name = line.get(space + 3..)?.split(|&byte| byte == b'\t').next()?;
    (address != 0).then(|| (address, line[space + 1], space + 3..space + 3 + name.len()))
}

/// The name and address of each module, without the counts of its users.
fn modules() -> Vec<String> {
    let list = fs::read_to_string("/proc/modules").unwrap_or_default();
    let brief = |line: &str| line.split(' ').step_by(5).collect();
    list.lines().map(brief).collect()
}

pub struct KernelSymbols {
    table: Table,
    /// BPF programs and trampolines made since, by address: their end and name.
    added: BTreeMap<u64, (u64, Vec<u8>)>,
    modules: Vec<String>,
    modules_checked: Option<Instant>,
}

fn read_table() -> Table {
    Table::parse(fs::read("/proc/kallsyms").unwrap_or_default())
}

impl KernelSymbols {
    pub fn load() -> Self {
        let (modules, table) = (modules(), read_table());
        if table.symbols.is_empty() {
            say!(
                "warning: kernel frames will have no names; they need CONFIG_KALLSYMS=y, \
                 root or CAP_SYSLOG, and the sysctl kernel.kptr_restrict below 2"
            );
        }
        Self {
            table,
            added: BTreeMap::new(),
            modules,
            modules_checked: None,
        }
    }

    /// Counts from the start of the image, so a recording does not give the kernel's base away.
    pub fn offset(&self, address: u64) -> u64 {
        match self.table.image.start {
            0 => 0,
            start => address.wrapping_sub(start),
        }
    }

    pub fn add(&mut self, address: u64, size: u32, name: &[u8]) {
        let end = address.saturating_add(size.into());
        self.added
            .retain(|start, _| !(address..end).contains(start));
        self.added.insert(address, (end, name.to_vec()));
    }

    pub fn name(&mut self, address: u64) -> Option<&[u8]> {
        if !self.table.image.contains(&address) {
            self.notice_new_modules();
        }
        match self.added.range(..=address).next_back() {
            Some((_, (end, name))) if address < *end => Some(name),
            _ => self.table.name(address),
        }
    }

    fn notice_new_modules(&mut self) {
        let is_recent = |checked: Instant| checked.elapsed() < MODULE_CHECK_INTERVAL;
        if self.modules_checked.is_some_and(is_recent) {
            return;
        }
        let modules = modules();
        if modules != self.modules {
            (self.modules, self.table) = (modules, read_table());
        }
        self.modules_checked = Some(Instant::now());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_get_the_function_that_holds_them() {
        let table = Table::parse(
            b"0000000000001000 T first\n0000000000001000 T _text\n0000000000001100 t second\n\
              0000000000002000 T _etext\n0000000000002100 D data\n\
              0000000000900000 t in_module\t[ext4]\n"
                .to_vec(),
        );
        assert_eq!(table.image, 0x1000..0x2000);
        for (address, name) in [
            (0xfff, None),
            (0x10ff, Some("first")),
            (0x1100, Some("second")),
            (0x2008, None),
            (0x2108, None),
            (0x90_0010, Some("in_module")),
            (0xa0_0000, None),
        ] {
            assert_eq!(table.name(address), name.map(str::as_bytes), "{address:x}");
        }
    }

    #[test]
    fn hidden_addresses_name_nothing() {
        let table = Table::parse(b"0000000000000000 T _text\n0000000000000000 T f\n".to_vec());
        assert_eq!(table.name(16), None);
    }
}
