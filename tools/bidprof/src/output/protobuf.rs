// SPDX-License-Identifier: GPL-2.0

//! Writes protocol buffers.
//!
//! A protobuf library generates its code from `.proto` files. Those of pprof and OTLP are under
//! Apache-2.0 alone, which does not fit bidprof's licence. Without them, a library would give
//! little more than varints, and the recording format has those already.

use bidprof_format::wire::{put_bytes, put_number};

const VARINT: u64 = 0;
const FIXED_64: u64 = 1;
const DELIMITED: u64 = 2;

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Message(pub Vec<u8>);

impl Message {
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

    pub fn messages<'a>(self, field: u64, messages: impl IntoIterator<Item = &'a Self>) -> Self {
        messages
            .into_iter()
            .fold(self, |it, message| it.message(field, message))
    }

    pub fn packed(self, field: u64, numbers: impl IntoIterator<Item = impl Into<u64>>) -> Self {
        let mut bytes = Vec::new();
        numbers
            .into_iter()
            .for_each(|it| put_number(&mut bytes, it.into()));
        if bytes.is_empty() {
            self
        } else {
            self.bytes(field, &bytes)
        }
    }
}

pub fn new() -> Message {
    Message::default()
}

/// For a field of type `int64`.
pub fn signed(number: u64) -> u64 {
    number.min(i64::MAX as u64)
}
