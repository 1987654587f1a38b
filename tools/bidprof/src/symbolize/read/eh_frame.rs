// SPDX-License-Identifier: GPL-2.0

//! The bounds of functions, which `.eh_frame` keeps even in a stripped file.

use std::ops::Range;

use anyhow::Result;
use gimli::{BaseAddresses, CieOrFde, EhFrame, UnwindSection};
use object::{Object, ObjectSection};

use super::image::Image;

#[derive(Default)]
pub struct FunctionBounds(Vec<Range<u64>>);

impl FunctionBounds {
    pub fn read(image: &Image) -> Result<Self> {
        let Some(section) = image.elf.section_by_name(".eh_frame") else {
            return Ok(Self::default());
        };
        let mut table = EhFrame::new(image.content(&section)?, image.endian());
        table.set_address_size(if image.elf.is_64() { 8 } else { 4 });
        let bases = BaseAddresses::default().set_eh_frame(section.address());
        let (mut entries, mut bounds) = (table.entries(&bases), Vec::new());
        while let Some(entry) = entries.next()? {
            if let CieOrFde::Fde(partial) = entry {
                let function = partial.parse(EhFrame::cie_from_offset);
                bounds.extend(function.map(|it| it.initial_address()..it.end_address()));
            }
        }
        bounds.sort_unstable_by_key(|it| (it.start, it.end));
        Ok(Self(bounds))
    }

    /// Empty if no function is known at `address`.
    pub fn at(&self, address: u64) -> Range<u64> {
        let before = &self.0[..self.0.partition_point(|it| it.start <= address)];
        let around = before.last().filter(|it| it.contains(&address));
        around.cloned().unwrap_or_default()
    }
}
