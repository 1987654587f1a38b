// SPDX-License-Identifier: GPL-2.0

//! Writes protocol buffers, and the messages that pprof and OTLP have in common.
//!
//! A protobuf library generates its code from `.proto` files. Those of pprof and OTLP are under
//! Apache-2.0 alone, which does not fit bidprof's licence. Without them, a library would give
//! little more than varints, and the recording format has those already.

use std::borrow::Borrow;

use bidprof_format::wire::{put_bytes, put_number};

use crate::profile::interner::Interner;

const VARINT: u64 = 0;
const FIXED_64: u64 = 1;
const DELIMITED: u64 = 2;

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Message(pub Vec<u8>);

impl Message {
    pub fn new() -> Self {
        Self::default()
    }

    fn key(&mut self, field: u64, wire_type: u64) {
        put_number(&mut self.0, (field << 3) | wire_type);
    }

    /// Leaves out 0, which is the default.
    pub fn number(mut self, field: u64, number: impl Into<u64>) -> Self {
        if let number @ 1.. = number.into() {
            self.key(field, VARINT);
            put_number(&mut self.0, number);
        }
        self
    }

    pub fn fixed(mut self, field: u64, number: u64) -> Self {
        self.key(field, FIXED_64);
        self.0.extend(number.to_le_bytes());
        self
    }

    pub fn bytes(mut self, field: u64, bytes: &[u8]) -> Self {
        self.key(field, DELIMITED);
        put_bytes(&mut self.0, bytes);
        self
    }

    pub fn message(self, field: u64, message: &Self) -> Self {
        self.bytes(field, &message.0)
    }

    pub fn messages(self, field: u64, all: impl IntoIterator<Item = impl Borrow<Self>>) -> Self {
        all.into_iter()
            .fold(self, |it, message| it.message(field, message.borrow()))
    }

    /// Leaves out an empty list.
    pub fn packed(self, field: u64, numbers: impl IntoIterator<Item = impl Into<u64>>) -> Self {
        let mut bytes = Vec::new();
        for number in numbers {
            put_number(&mut bytes, number.into());
        }
        if bytes.is_empty() {
            return self;
        }
        self.bytes(field, &bytes)
    }
}

/// Messages refer to strings by their index in this table. The first string is empty.
pub struct StringTable(Interner<String>);

impl StringTable {
    pub fn new() -> Self {
        Self(Interner::with_default())
    }

    pub fn add(&mut self, text: &str) -> u32 {
        self.0.add(text.to_owned())
    }

    /// `ValueType`, which holds a type and a unit, or pprof's `Label`, which holds a key and a
    /// value.
    pub fn pair(&mut self, first: &str, second: &str) -> Message {
        Message::new()
            .number(1, self.add(first))
            .number(2, self.add(second))
    }

    pub fn append_to(&self, message: Message, field: u64) -> Message {
        let strings = self.0.iter();
        strings.fold(message, |it, text| it.bytes(field, text.as_bytes()))
    }
}

/// The message `Line`.
pub fn line_message(function: u32, line: u32) -> Message {
    Message::new().number(1, function).number(2, line)
}

/// Caps a number at what a field of type `int64` holds.
pub fn clamp_to_i64(number: u64) -> u64 {
    number.min(i64::MAX as u64)
}
