// SPDX-License-Identifier: GPL-2.0

//! Decodes the texts of a code object. They come from the profiled process, and can hold anything.

use std::rc::Rc;

use bidprof_format::ObjectKind;

use crate::interpreter::{Call, Function};

pub struct PythonCode {
    /// Samples share only this, since a waiting thread's sample can be kept for long.
    function: Rc<Function>,
    first_line: u32,
    lines: Vec<LineRange>,
}

/// The bytecode from the end of the range before this one.
struct LineRange {
    end: i32,
    line: u32,
}

/// Converts the characters of a `str`, which take `kind` bytes each, to UTF-8.
pub fn decode_string(bytes: &[u8], kind: u8) -> Vec<u8> {
    let mut text = Vec::new();
    for bytes in bytes.chunks_exact(kind.clamp(1, 4).into()) {
        let number = bytes.iter().rfold(0, |sum, &it| (sum << 8) | u32::from(it));
        match number {
            // Python keeps a byte of a file name that is not UTF-8 as such a surrogate.
            0xdc80..=0xdcff => text.push(number as u8),
            _ => {
                let character = char::from_u32(number).unwrap_or(char::REPLACEMENT_CHARACTER);
                text.extend(character.encode_utf8(&mut [0; 4]).bytes());
            }
        }
    }
    text
}

/// Six bits in each byte, the lowest first. The lowest bit of all is the sign.
fn signed_varint(bytes: &[u8]) -> i32 {
    let length = bytes.iter().take_while(|&it| it & 0x40 != 0).count() + 1;
    let digits = bytes.iter().take(length).rev();
    let number = digits.fold(0u32, |sum, &it| (sum << 6) | u32::from(it & 0x3f));
    (number >> 1) as i32 * if number & 1 != 0 { -1 } else { 1 }
}

/// Decodes `co_linetable`. Only the first byte of an entry has its high bit set. Its next four bits
/// give the entry's form, and the last three how many two-byte code units it covers, less one.
fn decode_lines(table: &[u8], first_line: u32) -> Vec<LineRange> {
    const NO_LOCATION: u8 = 15;
    let (mut ranges, mut end, mut last_line) = (Vec::<LineRange>::new(), 0, first_line);
    let mut is_prologue = true;
    for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
        let form = (entry[0] >> 3) & 15;
        end += 2 * (i32::from(entry[0] & 7) + 1);
        last_line = last_line.wrapping_add_signed(match form {
            10..=12 => i32::from(form) - 10,
            13 | 14 => signed_varint(&entry[1..]),
            _ => 0,
        });
        // What sets up a function has no location, but clearly belongs to its `def`.
        is_prologue &= form == NO_LOCATION;
        let has_line = form != NO_LOCATION || is_prologue;
        let line = if has_line { last_line } else { 0 };
        match ranges.last_mut() {
            Some(last) if last.line == line => last.end = end,
            _ => ranges.push(LineRange { end, line }),
        }
    }
    ranges
}

impl PythonCode {
    pub fn new(id: u64, name: Vec<u8>, file: Vec<u8>, first_line: u32, table: &[u8]) -> Self {
        let function = Function {
            id,
            language: ObjectKind::Python,
            // From 3.13 on, such a frame stands between a class's `__init__` and its caller.
            is_hidden: first_line == 0 && file == b"__init__",
            name,
            file,
        };
        Self {
            function: Rc::new(function),
            first_line,
            lines: decode_lines(table, first_line),
        }
    }

    pub fn line_table_bytes(&self) -> usize {
        self.lines.capacity() * size_of::<LineRange>()
    }

    fn line(&self, bytecode_offset: i32) -> u32 {
        if bytecode_offset < 0 {
            return self.first_line;
        }
        let index = self.lines.partition_point(|it| it.end <= bytecode_offset);
        self.lines.get(index).map_or(0, |it| it.line)
    }

    pub fn call(&self, bytecode_offset: i32) -> Call {
        Call {
            function: self.function.clone(),
            line: self.line(bytecode_offset),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    /// For each code object of a large module: its first line, its table, and its line ranges.
    const DUMP_TABLES: &str = "
import argparse, json
def dump(code):
    print(json.dumps([code.co_firstlineno, list(code.co_linetable), list(code.co_lines())]))
    for constant in code.co_consts:
        if hasattr(constant, 'co_lines'): dump(constant)
dump(compile(open(argparse.__file__).read(), 'x', 'exec'))";

    #[test]
    fn lines_are_those_that_python_gives() {
        type Dump = (u32, Vec<u8>, Vec<(i32, i32, Option<u32>)>);
        let dumps = Command::new("python3").args(["-c", DUMP_TABLES]).output();
        let mut checked = 0;
        for dump in String::from_utf8(dumps.unwrap().stdout).unwrap().lines() {
            let (first_line, table, ranges): Dump = serde_json::from_str(dump).unwrap();
            let code = PythonCode::new(1, Vec::new(), Vec::new(), first_line, &table);
            let mut without_location = first_line;
            for (start, end, line) in ranges {
                let expected = line.unwrap_or(without_location);
                assert_eq!([code.line(start), code.line(end - 2)], [expected; 2]);
                without_location = line.map_or(without_location, |_| 0);
                checked += 1;
            }
        }
        assert!(checked > 1000);
    }

    #[test]
    fn any_bytes_are_a_table_and_a_string() {
        let mut seed = 1u64;
        let mut random = || {
            seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1);
            (seed >> 33) as u8
        };
        for _ in 0..2000 {
            let bytes = Vec::from_iter((0..random()).map(|_| random() | random()));
            let name = decode_string(&bytes, random() % 8);
            let code = PythonCode::new(1, name, Vec::new(), u32::MAX, &bytes);
            assert!(code.lines.is_sorted_by_key(|it| it.end));
            assert_eq!(code.line(16 * bytes.len() as i32), 0);
        }
    }

    #[test]
    fn strings_of_each_width_become_utf8() {
        assert_eq!(decode_string(b"gr\xf6\xdfe", 1), "größe".as_bytes());
        assert_eq!(decode_string(b"\x70\x65\xff\xdc", 2), b"\xe6\x95\xb0\xff");
        assert_eq!(decode_string(b"\x0d\xf4\x01\0", 4), "🐍".as_bytes());
    }
}
