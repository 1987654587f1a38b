// SPDX-License-Identifier: GPL-2.0

//! The bounds of functions, which `.eh_frame` keeps even in a stripped file.

use std::ops::Range;

use anyhow::Result;
use gimli::UnwindSection;
use gimli::{BaseAddresses, CieOrFde, EhFrame, EhFrameHdr, FrameDescriptionEntry};
use object::{Object, ObjectSection};

use super::image::{Image, Reader};

fn bounds_of(function: FrameDescriptionEntry<Reader>) -> Range<u64> {
    function.initial_address()..function.end_address()
}

/// The bounds of every function, sorted by address.
fn sorted(table: &EhFrame<Reader>, bases: &BaseAddresses) -> Result<Vec<Range<u64>>> {
    let (mut entries, mut bounds) = (table.entries(bases), Vec::new());
    while let Some(entry) = entries.next()? {
        if let CieOrFde::Fde(partial) = entry {
            bounds.extend(partial.parse(EhFrame::cie_from_offset).map(bounds_of));
        }
    }
    bounds.sort_unstable_by_key(|it| (it.start, it.end));
    Ok(bounds)
}

/// The function around each address, or an empty range.
pub fn function_bounds(image: &Image, addresses: &[Option<u64>]) -> Result<Vec<Range<u64>>> {
    let each = |around: &dyn Fn(u64) -> Option<Range<u64>>| {
        let found = addresses.iter().map(|it| it.and_then(around));
        Ok(found.map(Option::unwrap_or_default).collect())
    };
    let Some(section) = image.elf.section_by_name(".eh_frame") else {
        return each(&|_| None);
    };
    let address_size = if image.elf.is_64() { 8 } else { 4 };
    let mut table = EhFrame::new(image.content(&section)?, image.endian());
    table.set_address_size(address_size);
    let mut bases = BaseAddresses::default().set_eh_frame(section.address());

    // The linker's index saves reading every entry. A static program may have none.
    let header = image.elf.section_by_name(".eh_frame_hdr").and_then(|it| {
        bases = bases.clone().set_eh_frame_hdr(it.address());
        let header = EhFrameHdr::new(image.content(&it).ok()?, image.endian());
        header.parse(&bases, address_size).ok()
    });
    if let Some(index) = header.as_ref().and_then(|it| it.table()) {
        return each(&|address| {
            let found = index.fde_for_address(&table, &bases, address, EhFrame::cie_from_offset);
            found.ok().map(bounds_of)
        });
    }
    let all = sorted(&table, &bases)?;
    each(&|address| {
        let before = &all[..all.partition_point(|it| it.start <= address)];
        before.last().filter(|it| it.contains(&address)).cloned()
    })
}
