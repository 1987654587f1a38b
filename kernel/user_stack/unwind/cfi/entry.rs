// SPDX-License-Identifier: GPL-2.0

//! Parses the entries of `.eh_frame`: an FDE for each function, and the CIEs that FDEs share.

use super::{
    super::{
        arch::Arch,
        error::CfiError, //
    },
    cursor::{
        encoding,
        narrow,
        Cursor, //
    },
    program::{
        self,
        Alignments, //
    },
    row::Row,
};
use crate::content::elf::Source;
use core::ops::Range;

/// The length that announces 64-bit DWARF, which no linker puts in `.eh_frame`.
const LENGTH_64: u32 = u32::MAX;

/// The longest augmentation string without its `z`: each known letter once.
const AUGMENTATION_MAX: usize = "PLRSBG".len();

/// What a CIE says about its FDEs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Cie {
    alignments: Alignments,
    pub(crate) return_column: u8,
    pub(crate) address_encoding: u8,
    has_augmentation_data: bool,
    has_personality: bool,
    /// The next frame was interrupted by a signal, so its pc is not a return address.
    pub(crate) is_signal_frame: bool,
}

/// The last CIE without a personality routine and the last with one, and their file offsets.
///
/// Nearly all FDEs of a file share one CIE, or two if some functions handle exceptions.
/// Caching those saves going to their page and back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct CieCache {
    plain: Option<(u32, Cie)>,
    with_personality: Option<(u32, Cie)>,
}

impl CieCache {
    /// Reads the start of the FDE at the cursor, and returns its CIE.
    ///
    /// A CIE that is not cached is parsed, and shown to `may_cache` with the cursor at its
    /// instructions.
    fn read_cie<'a, A: Arch, S: Source>(
        &mut self,
        cursor: &mut Cursor<'a, S>,
        may_cache: impl FnOnce(&mut Cursor<'a, S>, &Cie) -> Result<bool, CfiError>,
    ) -> Result<Cie, CfiError> {
        let fde_offset = cursor.position();
        let end = read_length(cursor)?;
        let offset = match (cursor.position(), cursor.u32()?) {
            // This is a CIE, not an FDE.
            (_, 0) => return Err(CfiError::Malformed),
            (here, back) => here.checked_sub(back.into()).ok_or(CfiError::Malformed)?,
        };
        let is_wanted = |&(cached, _): &(u32, Cie)| u64::from(cached) == offset;
        let plain = self.plain.filter(is_wanted);
        if let Some((_, cie)) = plain.or(self.with_personality.filter(is_wanted)) {
            return Ok(cie);
        }
        let resume = cursor.position();
        cursor.seek(offset, fde_offset);
        let cie = Cie::parse::<A, S>(cursor)?;
        if may_cache(cursor, &cie)? {
            let entry = u32::try_from(offset).ok().map(|offset| (offset, cie));
            if cie.has_personality {
                self.with_personality = entry;
            } else {
                self.plain = entry;
            }
        }
        cursor.seek(resume, end);
        Ok(cie)
    }
}

/// The FDE that a [`Row`] came from.
pub(crate) struct Fde {
    pub(crate) cie: Cie,
    /// The file offset of the FDE. The row's expressions are found from here.
    pub(crate) offset: u64,
    /// The virtual address that the row is for.
    pub(crate) pc: u64,
    /// All the addresses that share the row.
    pub(crate) row_range: Range<u64>,
}

impl Fde {
    /// Turns `row` from [`Row::at_entry`] into the row for `address`, if the FDE at the cursor
    /// covers that. The search table says that the FDE is for `function`.
    pub(super) fn execute<A: Arch, S: Source>(
        cursor: &mut Cursor<'_, S>,
        bias: u64,
        cies: &mut CieCache,
        function: u64,
        address: u64,
        row: &mut Row<A>,
    ) -> Result<Option<Self>, CfiError> {
        let offset = cursor.position();
        let cie = cies.read_cie::<A, S>(cursor, |cursor, cie| {
            *row = Row::default();
            program::run(cursor, cie.alignments, offset, 0, row)?;
            // The cache holds no rows, so it takes only CIEs that give the usual one.
            Ok(row.is_at_entry())
        })?;
        if cursor.encoded_address(cie.address_encoding, bias)? != function {
            return Err(CfiError::Malformed);
        }
        let target = address.wrapping_sub(function);
        let size = cursor.encoded_value(cie.address_encoding)?;
        if target >= size {
            return Ok(None);
        }
        if cie.has_augmentation_data {
            let length = cursor.uleb128()?;
            cursor.skip(length)?;
        }
        let range = program::run(cursor, cie.alignments, offset, target, row)?;
        let end = function.wrapping_add(range.end.min(size));
        Ok(Some(Self {
            cie,
            offset,
            pc: address,
            row_range: function.wrapping_add(range.start)..end,
        }))
    }

    /// Returns the address of the function of the FDE at the cursor, unless that is empty.
    pub(super) fn read_function<A: Arch, S: Source>(
        cursor: &mut Cursor<'_, S>,
        bias: u64,
        cies: &mut CieCache,
    ) -> Option<u64> {
        let cie = cies.read_cie::<A, S>(cursor, |_, _| Ok(true)).ok()?;
        let function = cursor.encoded_address(cie.address_encoding, bias).ok()?;
        (cursor.encoded_value(cie.address_encoding).ok()? != 0).then_some(function)
    }
}

impl Cie {
    /// Parses the CIE at the cursor, up to its instructions.
    #[inline(never)]
    fn parse<A: Arch, S: Source>(cursor: &mut Cursor<'_, S>) -> Result<Self, CfiError> {
        let end = read_length(cursor)?;
        if cursor.u32()? != 0 {
            return Err(CfiError::Malformed);
        }
        let version = cursor.u8()?;
        if !matches!(version, 1 | 3) {
            return Err(CfiError::Unsupported);
        }
        let letters = read_augmentation(cursor)?;
        let mut cie = Self {
            alignments: Alignments {
                code: narrow(cursor.uleb128()?)?,
                data: narrow(cursor.sleb128()?)?,
            },
            return_column: match version {
                1 => cursor.u8()?,
                _ => narrow(cursor.uleb128()?)?,
            },
            address_encoding: encoding::ABSPTR,
            has_augmentation_data: letters.is_some(),
            ..Self::default()
        };
        if cie.return_column > A::RETURN_COLUMN {
            return Err(CfiError::Unsupported);
        }
        if let Some(letters) = letters {
            let length = cursor.uleb128()?;
            let instructions = cursor.limit(length)?;
            cie.read_augmentation_data(cursor, &letters)?;
            cursor.seek(instructions, end);
        }
        Ok(cie)
    }

    fn read_augmentation_data<S: Source>(
        &mut self,
        cursor: &mut Cursor<'_, S>,
        letters: &[u8; AUGMENTATION_MAX],
    ) -> Result<(), CfiError> {
        for letter in letters {
            match letter {
                0 => break,
                b'R' => self.address_encoding = cursor.u8()?,
                b'S' => self.is_signal_frame = true,
                b'P' => {
                    let encoding = cursor.u8()?;
                    cursor.encoded_value(encoding)?;
                    self.has_personality = true;
                }
                b'L' => cursor.skip(1)?,
                // On arm64: return addresses are signed with key B, and the stack is tagged.
                b'B' | b'G' => {}
                _ => return Err(CfiError::Unsupported),
            }
        }
        Ok(())
    }
}

/// Reads an entry's length, and confines the cursor to the entry. Returns its end.
pub(super) fn read_length<S: Source>(cursor: &mut Cursor<'_, S>) -> Result<u64, CfiError> {
    match cursor.u32()? {
        LENGTH_64 => Err(CfiError::Unsupported),
        // The section's terminator.
        0 => Err(CfiError::Malformed),
        length => cursor.limit(length.into()),
    }
}

/// Reads an augmentation string, and returns what follows its `z`, or `None` if it is empty.
fn read_augmentation<S: Source>(
    cursor: &mut Cursor<'_, S>,
) -> Result<Option<[u8; AUGMENTATION_MAX]>, CfiError> {
    match cursor.u8()? {
        0 => return Ok(None),
        b'z' => {}
        _ => return Err(CfiError::Unsupported),
    }
    let mut letters = [0; AUGMENTATION_MAX];
    let mut slots = letters.iter_mut();
    loop {
        match cursor.u8()? {
            0 => return Ok(Some(letters)),
            letter => *slots.next().ok_or(CfiError::Unsupported)? = letter,
        }
    }
}
