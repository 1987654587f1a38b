// SPDX-License-Identifier: GPL-2.0

//! Reads machine code, and counts the work.

/// Reads 8 bytes of code.
pub(crate) trait Read: FnMut(u64) -> Option<u64> {}

impl<F: FnMut(u64) -> Option<u64>> Read for F {}

/// Reads only aligned words, and only those that are needed: the next page may not be there.
pub(crate) struct Text<'a, R> {
    read: &'a mut R,
    /// The last word that was read, and where.
    word: u64,
    address: u64,
    /// `None` once a charge has failed.
    budget: Option<u32>,
}

impl<'a, R: Read> Text<'a, R> {
    pub(crate) fn new(read: &'a mut R, budget: u32) -> Self {
        Self {
            read,
            word: 0,
            address: u64::MAX,
            budget: Some(budget),
        }
    }

    pub(super) fn charge(&mut self, cost: u32) -> Option<()> {
        self.budget = self.budget?.checked_sub(cost);
        self.budget.map(drop)
    }

    pub(super) fn budget_left(&self) -> Option<u32> {
        self.budget
    }

    #[inline(never)]
    fn load(&mut self, address: u64) -> Option<()> {
        self.word = (self.read)(address)?;
        self.address = address;
        Some(())
    }

    /// The bytes from `address` up to the next multiple of 8, the first one lowest.
    pub(super) fn rest_of_word(&mut self, address: u64) -> Option<u64> {
        if address & !7 != self.address {
            self.load(address & !7)?;
        }
        Some(self.word.wrapping_shr((address as u32 & 7) << 3))
    }

    pub(super) fn byte(&mut self, address: u64) -> Option<u8> {
        self.rest_of_word(address).map(|bytes| bytes as u8)
    }

    pub(super) fn matches(&mut self, address: u64, bytes: &[u8]) -> bool {
        let mut bytes = bytes.iter().enumerate();
        bytes.all(|(index, &byte)| self.byte(address.wrapping_add(index as u64)) == Some(byte))
    }
}
