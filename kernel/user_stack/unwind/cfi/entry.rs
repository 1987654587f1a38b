// SPDX-License-Identifier: GPL-2.0

//! Parses the entries of `.eh_frame`: an FDE for each function, and the CIEs that FDEs share.

use super::{
    super::arch::Arch,
    cursor::{
        encoding,
        narrow,
        Cursor, //
    },
    headers::Segment,
    program::{
        Alignments,
        Program,
        RowRange, //
    },
    row::Row,
    search::FdeLocation,
    Flaw,
};
use crate::content::elf::Source;

/// The length that announces 64-bit DWARF, which no linker puts in `.eh_frame`.
const LENGTH_64: u32 = u32::MAX;

/// The longest augmentation string without its `z`: each known letter once.
const LETTERS_MAX: usize = "PLRSBG".len();

/// What a CIE says about its FDEs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Cie {
    alignments: Alignments,
    pub(crate) return_column: u8,
    pub(crate) address_encoding: u8,
    has_augmentation_data: bool,
    has_personality: bool,
    /// The caller was interrupted, and made no call.
    pub(crate) is_signal_frame: bool,
}

/// The last CIEs that start with [`Row::at_entry`], and their file offsets.
///
/// Nearly all FDEs of a file share one CIE, or two if some functions have a personality routine.
/// Knowing those saves going to their page and back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct CieCache {
    plain: Option<(u32, Cie)>,
    with_personality: Option<(u32, Cie)>,
}

impl CieCache {
    fn get(&self, offset: u64) -> Option<Cie> {
        let at_offset = |&(known, _): &(u32, Cie)| u64::from(known) == offset;
        let known = self.plain.filter(at_offset);
        Some(known.or(self.with_personality.filter(at_offset))?.1)
    }

    fn insert(&mut self, offset: u64, cie: Cie) {
        let known = u32::try_from(offset).ok().map(|offset| (offset, cie));
        if cie.has_personality {
            self.with_personality = known;
        } else {
            self.plain = known;
        }
    }
}

/// What is needed to make sense of a [`Row`].
pub(crate) struct Fde {
    pub(crate) cie: Cie,
    /// The file offset of the FDE. The row's expressions are found from here.
    pub(crate) origin: u64,
    /// The virtual address that the row is for.
    pub(crate) address: u64,
    pub(crate) range: RowRange,
}

impl Fde {
    /// Runs the FDE at the cursor up to `address`, if it covers that. The search table says that
    /// it starts at `function`. `row` starts out as [`Row::at_entry`].
    pub(crate) fn run<A: Arch, S: Source>(
        cursor: &mut Cursor<'_, S>,
        segment: &Segment,
        known: &mut CieCache,
        function: u64,
        address: u64,
        row: &mut Row<A>,
    ) -> Result<Option<Self>, Flaw> {
        let origin = cursor.position();
        let end = read_length(cursor)?;
        let cie_offset = read_cie_offset(cursor)?.ok_or(Flaw::Malformed)?;
        let cie = match known.get(cie_offset) {
            Some(cie) => cie,
            None => {
                let resume = cursor.position();
                cursor.seek(cie_offset, origin);
                let cie = Cie::parse::<A, S>(cursor)?;
                row.clear();
                Program::new(cursor, cie.alignments, origin, 0).run(row)?;
                if row.is_at_entry() {
                    known.insert(cie_offset, cie);
                }
                cursor.seek(resume, end);
                cie
            }
        };

        if cursor.address(cie.address_encoding, segment.bias())? != function {
            return Err(Flaw::Malformed);
        }
        let distance = address.wrapping_sub(function);
        let size = cursor.number(cie.address_encoding)?;
        if distance >= size {
            return Ok(None);
        }
        if cie.has_augmentation_data {
            let length = cursor.uleb128()?;
            cursor.skip(length)?;
        }
        let mut range = Program::new(cursor, cie.alignments, origin, distance).run(row)?;
        range.after = range.after.min(size.wrapping_sub(distance));
        Ok(Some(Self {
            cie,
            origin,
            address,
            range,
        }))
    }
}

/// Goes through the records of `.eh_frame` in their order.
pub(crate) struct FunctionScan {
    section: Segment,
    position: u64,
    /// The file offset of the last CIE, and its encoding of addresses.
    last_cie: Option<(u64, u8)>,
}

impl FunctionScan {
    pub(crate) fn new(section: Segment) -> Self {
        Self {
            section,
            position: section.start(),
            last_cie: None,
        }
    }

    /// Reads one record, and returns its function if it is an FDE. Fails at the section's end.
    pub(crate) fn next<A: Arch, S: Source>(
        &mut self,
        cursor: &mut Cursor<'_, S>,
    ) -> Result<Option<FdeLocation>, Flaw> {
        let origin = self.position;
        cursor.seek(origin, self.section.end());
        self.position = read_length(cursor)?;
        // A record that cannot be used hides only its own function.
        Ok(self.function::<A, S>(cursor, origin).ok().flatten())
    }

    fn function<A: Arch, S: Source>(
        &mut self,
        cursor: &mut Cursor<'_, S>,
        origin: u64,
    ) -> Result<Option<FdeLocation>, Flaw> {
        let Some(cie_offset) = read_cie_offset(cursor)? else {
            return Ok(None);
        };
        let encoding = match self.last_cie {
            Some((known, encoding)) if known == cie_offset => encoding,
            _ => {
                let resume = cursor.position();
                cursor.seek(cie_offset, origin);
                let encoding = Cie::parse::<A, S>(cursor)?.address_encoding;
                cursor.seek(resume, self.position);
                encoding
            }
        };
        self.last_cie = Some((cie_offset, encoding));
        let bias = self.section.bias();
        let location = FdeLocation {
            function: cursor.address(encoding, bias)?,
            fde: origin.wrapping_add(bias),
        };
        let size = cursor.number(encoding)?;
        Ok((size != 0).then_some(location))
    }
}

impl Cie {
    /// Parses the CIE at the cursor, up to its instructions.
    #[inline(never)]
    fn parse<A: Arch, S: Source>(cursor: &mut Cursor<'_, S>) -> Result<Self, Flaw> {
        let end = read_length(cursor)?;
        if cursor.u32()? != 0 {
            return Err(Flaw::Malformed);
        }
        let version = cursor.u8()?;
        if !matches!(version, 1 | 3) {
            return Err(Flaw::Unsupported);
        }
        let letters = read_letters(cursor)?;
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
            return Err(Flaw::Unsupported);
        }
        if let Some(letters) = letters {
            let length = cursor.uleb128()?;
            let instructions = cursor.limit(length)?;
            cie.augment(cursor, &letters)?;
            cursor.seek(instructions, end);
        }
        Ok(cie)
    }

    fn augment<S: Source>(
        &mut self,
        cursor: &mut Cursor<'_, S>,
        letters: &[u8; LETTERS_MAX],
    ) -> Result<(), Flaw> {
        for letter in letters {
            match letter {
                0 => break,
                b'R' => self.address_encoding = cursor.u8()?,
                b'S' => self.is_signal_frame = true,
                b'P' => {
                    let encoding = cursor.u8()?;
                    cursor.number(encoding)?;
                    self.has_personality = true;
                }
                b'L' => cursor.skip(1)?,
                // On arm64: return addresses are signed with key B, and the stack is tagged.
                b'B' | b'G' => {}
                _ => return Err(Flaw::Unsupported),
            }
        }
        Ok(())
    }
}

/// Reads an entry's length, and confines the cursor to the entry. Returns its end.
fn read_length<S: Source>(cursor: &mut Cursor<'_, S>) -> Result<u64, Flaw> {
    match cursor.u32()? {
        LENGTH_64 => Err(Flaw::Unsupported),
        // The section's terminator.
        0 => Err(Flaw::Malformed),
        length => cursor.limit(length.into()),
    }
}

/// Reads an FDE's pointer to its CIE, as a file offset. A CIE has none.
fn read_cie_offset<S: Source>(cursor: &mut Cursor<'_, S>) -> Result<Option<u64>, Flaw> {
    Ok(match (cursor.position(), cursor.u32()?) {
        (_, 0) => None,
        (here, back) => here.checked_sub(back.into()),
    })
}

/// Reads an augmentation string, and returns what follows its `z`, or `None` if it is empty.
fn read_letters<S: Source>(cursor: &mut Cursor<'_, S>) -> Result<Option<[u8; LETTERS_MAX]>, Flaw> {
    match cursor.u8()? {
        0 => return Ok(None),
        b'z' => {}
        _ => return Err(Flaw::Unsupported),
    }
    let mut letters = [0; LETTERS_MAX];
    let mut slots = letters.iter_mut();
    loop {
        match cursor.u8()? {
            0 => return Ok(Some(letters)),
            letter => *slots.next().ok_or(Flaw::Unsupported)? = letter,
        }
    }
}
