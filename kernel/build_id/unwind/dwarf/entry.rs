// SPDX-License-Identifier: GPL-2.0

//! Parses the entries of `.eh_frame`: an FDE for each function, and the CIEs that FDEs share.

use super::{
    headers::Segment,
    program::{
        Program,
        Reach, //
    },
    reader::{
        encoding,
        Reader, //
    },
    row::Row,
    search::Hit,
    Arch,
    Flaw, //
};
use crate::elf::Source;

/// The length that announces 64-bit DWARF, which no linker puts in `.eh_frame`.
const LENGTH_64: u32 = u32::MAX;

/// The longest augmentation string without its `z`: each known letter once.
const LETTERS_MAX: usize = "PLRSBG".len();

/// What a CIE says about its FDEs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Cie {
    pub(super) code_alignment: u8,
    pub(super) data_alignment: i8,
    pub(super) return_column: u8,
    pub(super) address_encoding: u8,
    has_augmentation_data: bool,
    has_personality: bool,
    /// The caller was interrupted, and made no call.
    pub(super) is_signal_frame: bool,
}

/// The last CIEs that start with [`Row::at_entry`], and their file offsets.
///
/// Nearly all FDEs of a file share one CIE, or two if some functions have a personality routine.
/// Knowing those saves going to their page and back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct KnownCies {
    plain: Option<(u32, Cie)>,
    with_personality: Option<(u32, Cie)>,
}

impl KnownCies {
    #[inline(always)]
    fn get(&self, offset: u64) -> Option<Cie> {
        let at_offset = |&(known, _): &(u32, Cie)| u64::from(known) == offset;
        let known = self.plain.filter(at_offset);
        Some(known.or(self.with_personality.filter(at_offset))?.1)
    }

    fn insert(&mut self, offset: u64, cie: Cie) {
        let known = u32::try_from(offset).ok().map(|offset| (offset, cie));
        match cie.has_personality {
            true => self.with_personality = known,
            false => self.plain = known,
        }
    }
}

/// What is needed to make sense of a [`Row`].
pub(super) struct Fde {
    pub(super) cie: Cie,
    /// The file offset of the FDE. The row's expressions are found from here.
    pub(super) origin: u64,
    /// The virtual address that the row is for.
    pub(super) address: u64,
    pub(super) reach: Reach,
}

impl Fde {
    /// Runs the FDE at the cursor up to `address`, if it covers that. The search table says that
    /// it starts at `function`. `row` starts out as [`Row::at_entry`].
    #[inline(always)]
    pub(super) fn run<A: Arch, S: Source>(
        reader: &mut Reader<'_, S>,
        segment: &Segment,
        known: &mut KnownCies,
        function: u64,
        address: u64,
        row: &mut Row<A>,
    ) -> Result<Option<Self>, Flaw> {
        let origin = reader.position();
        let end = enter(reader)?;
        let cie_offset = read_cie_offset(reader)?.ok_or(Flaw::Malformed)?;
        let cie = match known.get(cie_offset) {
            Some(cie) => cie,
            None => {
                let resume = reader.position();
                reader.seek(cie_offset, origin);
                let cie = Cie::parse::<A, S>(reader)?;
                row.clear();
                Program::new(reader, &cie, origin, 0).run(row)?;
                if row.is_at_entry() {
                    known.insert(cie_offset, cie);
                }
                reader.seek(resume, end);
                cie
            }
        };

        if reader.address(cie.address_encoding, segment.bias())? != function {
            return Err(Flaw::Malformed);
        }
        let distance = address.wrapping_sub(function);
        let size = reader.number(cie.address_encoding)?;
        if distance >= size {
            return Ok(None);
        }
        if cie.has_augmentation_data {
            let length = reader.uleb128()?;
            reader.skip(length)?;
        }
        let mut reach = Program::new(reader, &cie, origin, distance).run(row)?;
        reach.ahead = reach.ahead.min(size.wrapping_sub(distance));
        Ok(Some(Self {
            cie,
            origin,
            address,
            reach,
        }))
    }
}

/// Goes through the records of `.eh_frame` in their order.
pub(super) struct FunctionScan {
    section: Segment,
    position: u64,
    /// The file offset of the last CIE, and its encoding of addresses.
    last_cie: Option<(u64, u8)>,
}

impl FunctionScan {
    pub(super) fn new(section: Segment) -> Self {
        Self {
            section,
            position: section.start(),
            last_cie: None,
        }
    }

    /// Reads one record, and returns its function if it is an FDE. Fails at the section's end.
    pub(super) fn next<A: Arch, S: Source>(
        &mut self,
        reader: &mut Reader<'_, S>,
    ) -> Result<Option<Hit>, Flaw> {
        let origin = self.position;
        reader.seek(origin, self.section.end());
        self.position = enter(reader)?;
        // A record that cannot be used hides only its own function.
        Ok(self.function::<A, S>(reader, origin).ok().flatten())
    }

    fn function<A: Arch, S: Source>(
        &mut self,
        reader: &mut Reader<'_, S>,
        origin: u64,
    ) -> Result<Option<Hit>, Flaw> {
        let Some(cie_offset) = read_cie_offset(reader)? else {
            return Ok(None);
        };
        let encoding = match self.last_cie {
            Some((known, encoding)) if known == cie_offset => encoding,
            _ => {
                let resume = reader.position();
                reader.seek(cie_offset, origin);
                let encoding = Cie::parse::<A, S>(reader)?.address_encoding;
                reader.seek(resume, self.position);
                encoding
            }
        };
        self.last_cie = Some((cie_offset, encoding));
        let bias = self.section.bias();
        let hit = Hit {
            function: reader.address(encoding, bias)?,
            fde: origin.wrapping_add(bias),
        };
        let size = reader.number(encoding)?;
        Ok((size != 0).then_some(hit))
    }
}

impl Cie {
    /// Parses the CIE at the cursor, up to its instructions.
    #[inline(never)]
    fn parse<A: Arch, S: Source>(reader: &mut Reader<'_, S>) -> Result<Self, Flaw> {
        let end = enter(reader)?;
        if reader.u32()? != 0 {
            return Err(Flaw::Malformed);
        }
        let version = reader.u8()?;
        if !matches!(version, 1 | 3) {
            return Err(Flaw::Unsupported);
        }
        let letters = read_letters(reader)?;
        let mut cie = Self {
            code_alignment: narrow(reader.uleb128()?)?,
            data_alignment: narrow(reader.sleb128()?)?,
            return_column: match version {
                1 => reader.u8()?,
                _ => narrow(reader.uleb128()?)?,
            },
            address_encoding: encoding::ABSOLUTE,
            has_augmentation_data: letters.is_some(),
            ..Self::default()
        };
        if cie.return_column > A::RETURN_COLUMN {
            return Err(Flaw::Unsupported);
        }
        if let Some(letters) = letters {
            let length = reader.uleb128()?;
            let instructions = reader.limit(length)?;
            cie.augment(reader, &letters)?;
            reader.seek(instructions, end);
        }
        Ok(cie)
    }

    fn augment<S: Source>(
        &mut self,
        reader: &mut Reader<'_, S>,
        letters: &[u8; LETTERS_MAX],
    ) -> Result<(), Flaw> {
        for letter in letters {
            match letter {
                0 => break,
                b'R' => self.address_encoding = reader.u8()?,
                b'S' => self.is_signal_frame = true,
                b'P' => {
                    let encoding = reader.u8()?;
                    reader.number(encoding)?;
                    self.has_personality = true;
                }
                b'L' => reader.skip(1)?,
                // On arm64: return addresses are signed with key B, and the stack is tagged.
                b'B' | b'G' => {}
                _ => return Err(Flaw::Unsupported),
            }
        }
        Ok(())
    }
}

/// Reads an entry's length, and confines the cursor to the entry. Returns its end.
#[inline(always)]
fn enter<S: Source>(reader: &mut Reader<'_, S>) -> Result<u64, Flaw> {
    match reader.u32()? {
        LENGTH_64 => Err(Flaw::Unsupported),
        length => reader.limit(length.into()),
    }
}

/// Reads an FDE's pointer to its CIE, as a file offset. A CIE has none.
#[inline(always)]
fn read_cie_offset<S: Source>(reader: &mut Reader<'_, S>) -> Result<Option<u64>, Flaw> {
    Ok(match (reader.position(), reader.u32()?) {
        (_, 0) => None,
        (here, back) => here.checked_sub(back.into()),
    })
}

/// Reads an augmentation string, and returns what follows its `z`, or `None` if it is empty.
fn read_letters<S: Source>(reader: &mut Reader<'_, S>) -> Result<Option<[u8; LETTERS_MAX]>, Flaw> {
    match reader.u8()? {
        0 => return Ok(None),
        b'z' => {}
        _ => return Err(Flaw::Unsupported),
    }
    let mut letters = [0; LETTERS_MAX];
    let mut slots = letters.iter_mut();
    loop {
        match reader.u8()? {
            0 => return Ok(Some(letters)),
            letter => *slots.next().ok_or(Flaw::Unsupported)? = letter,
        }
    }
}

/// Refuses a number that is too large for any real table.
pub(super) fn narrow<T: TryFrom<U>, U>(number: U) -> Result<T, Flaw> {
    T::try_from(number).map_err(|_| Flaw::Unsupported)
}
