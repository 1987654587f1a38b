// SPDX-License-Identifier: GPL-2.0

//! Reads machine code, and charges the work to a budget.

/// Returns the 8 bytes of code at an address. It is `dyn`, so that the analysis is compiled once.
pub(crate) type ReadWord<'a> = &'a mut dyn FnMut(u64) -> Option<u64>;

/// Reads only aligned words, and only those that are needed: the next page may not be mapped.
pub(crate) struct CodeReader<'a> {
    read: ReadWord<'a>,
    last_word: u64,
    last_address: u64,
    /// `None` once a charge has failed.
    pub(super) budget: Option<u32>,
}

impl<'a> CodeReader<'a> {
    /// The reader has no budget at first, which is enough to decode or match single instructions.
    pub(crate) fn new(read: ReadWord<'a>) -> Self {
        Self {
            read,
            last_word: 0,
            last_address: u64::MAX,
            budget: None,
        }
    }

    pub(super) fn charge(&mut self, cost: u32) -> Option<()> {
        self.budget = self.budget?.checked_sub(cost);
        self.budget.map(drop)
    }

    /// The bytes from `address` up to the next multiple of 8, in little-endian order.
    pub(super) fn rest_of_word(&mut self, address: u64) -> Option<u64> {
        if address & !7 != self.last_address {
            self.last_word = (self.read)(address & !7)?;
            self.last_address = address & !7;
        }
        Some(self.last_word.wrapping_shr((address as u32 & 7) << 3))
    }

    pub(super) fn byte(&mut self, address: u64) -> Option<u8> {
        self.rest_of_word(address).map(|bytes| bytes as u8)
    }

    pub(super) fn matches(&mut self, address: u64, bytes: &[u8]) -> bool {
        let mut bytes = (0..u64::MAX).zip(bytes);
        bytes.all(|(index, &byte)| self.byte(address.wrapping_add(index)) == Some(byte))
    }
}
