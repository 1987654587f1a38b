// SPDX-License-Identifier: GPL-2.0

//! Demangles the names of C++ and Rust symbols.

use std::fmt::{self, Write};

use crate::text;

/// A few bytes of a mangled name can stand for gigabytes.
const MAX_NAME: usize = 16 << 10;

#[derive(Default)]
struct BoundedString(String);

impl Write for BoundedString {
    fn write_str(&mut self, part: &str) -> fmt::Result {
        if self.0.len() + part.len() > MAX_NAME {
            return Err(fmt::Error);
        }
        self.0.write_str(part)
    }
}

/// Only these prefixes mark a mangled name. Otherwise the C function `f` would become `float`.
pub fn is_mangled(name: &[u8]) -> bool {
    name.starts_with(b"_Z") || name.starts_with(b"_R")
}

/// Removes the version from a name such as `memcpy@GLIBC_2.2.5`.
fn unversioned(name: &[u8]) -> &[u8] {
    name.split(|&byte| byte == b'@').next().unwrap_or(name)
}

fn expand(name: &[u8]) -> Option<String> {
    let mut out = BoundedString::default();
    if let Ok(rust) = rustc_demangle::try_demangle(std::str::from_utf8(name).ok()?) {
        write!(out, "{rust:#}").ok()?;
    } else {
        let cxx = cpp_demangle::Symbol::new(name).ok()?;
        cxx.structured_demangle(&mut out, &Default::default())
            .ok()?;
    }
    Some(out.0)
}

/// Makes a name or a path printable, and cuts it to `MAX_NAME`.
pub fn plain(name: &[u8]) -> String {
    text::printable(&name[..name.len().min(MAX_NAME)])
}

pub fn demangle(name: &[u8]) -> String {
    let expanded = is_mangled(name).then(|| expand(name)).flatten();
    plain(expanded.as_ref().map_or(name, String::as_bytes))
}

/// A name from a symbol table.
pub fn symbol(name: &[u8]) -> String {
    demangle(unversioned(name))
}

/// A hash that is equal for one function's spellings in a symbol table, in DWARF and in Go's table.
pub fn alias(name: &[u8]) -> u32 {
    let name = unversioned(name);
    let name = name.strip_suffix(b".abi0").unwrap_or(name);
    // Go's table abbreviates type arguments, and its symbols have a full stop for a middle dot.
    let stem = name.iter().take(MAX_NAME).take_while(|&&byte| byte != b'[');
    let stem = stem.filter(|&&byte| !matches!(byte, b'.' | 0xc2 | 0xb7));
    crc32fast::hash(&stem.copied().collect::<Vec<_>>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_expands_without_end_stays_mangled() {
        // Each argument is a pair of the one before.
        let mut name = "_Z1f1PIiiE".to_owned();
        for previous in "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ".chars() {
            name += &format!("S_IS{previous}_S{previous}_E");
        }
        assert_eq!(
            demangle(&name.as_bytes()[..20]),
            "f(P<int, int>, P<P<int, int>, P<int, int> >)"
        );
        assert_eq!(demangle(name.as_bytes()), name);
    }
}
