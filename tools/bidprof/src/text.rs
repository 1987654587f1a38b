// SPDX-License-Identifier: GPL-2.0

//! Formats text for people. Names are escaped, since any user can choose a file's or a thread's.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// Prints a line to standard error. Unlike `eprintln!`, it survives a closed terminal.
macro_rules! say {
    ($($argument:tt)*) => {{
        use std::io::Write;
        let line = format!("bidprof: {}\n", format_args!($($argument)*));
        let _ = std::io::stderr().write_all(line.as_bytes());
    }};
}
pub(crate) use say;

/// Escapes whatever would break a line, control a terminal, or make XML invalid.
pub fn printable(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for c in chunk.valid().chars() {
            // Line and paragraph separators, and overrides of the direction of text.
            let is_layout = matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
            if c.is_control() || is_layout || matches!(c, '\u{fffe}' | '\u{ffff}') {
                text.extend(c.escape_default());
            } else {
                text.push(c);
            }
        }
        text.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    text
}

pub fn path(path: &Path) -> String {
    printable(path.as_os_str().as_bytes())
}

pub fn file_name(path: &[u8]) -> &[u8] {
    path.rsplit(|&byte| byte == b'/').next().unwrap_or(path)
}

pub fn percent(part: u64, whole: u64) -> f64 {
    100.0 * part as f64 / whole.max(1) as f64
}

/// "1 sample", "2 samples".
pub fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// "a, b", or "a, b and more" if there are more than `limit` items.
pub fn first_few(mut items: impl Iterator<Item = String>, limit: usize) -> String {
    let first: Vec<_> = items.by_ref().take(limit).collect();
    first.join(", ") + items.next().map_or("", |_| " and more")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_harmful_characters_are_escaped() {
        let plain = "größe<'a, \"b\">\\&函数";
        assert_eq!(printable(plain.as_bytes()), plain);
        assert_eq!(printable(b"a\nb\x1b[2J\xff"), r"a\nb\u{1b}[2J\xff");
        assert_eq!(
            printable("\u{202e}\u{ffff}".as_bytes()),
            r"\u{202e}\u{ffff}"
        );
    }
}
