// SPDX-License-Identifier: GPL-2.0

//! What is known about a VMA, and for how long it stays true.
//!
//! Context: any. Nothing here points into the mm or a file, so it can outlive both.

use crate::{
    clock::Tick,
    elf::BuildId,
    error::RawReason,
    frames::StatusAndId,
    ranges::{
        self,
        Place,
        Range,
        Ranges, //
    },
    stats::{
        CountedAs,
        HeldBy,
        Origin, //
    },
};
use kernel::{
    mm::nowait::LayoutVersion,
    prelude::*, //
};

/// What every frame in one VMA gets.
#[derive(Clone, Copy)]
pub(crate) struct Resolution {
    pub(crate) status_and_id: StatusAndId,
    /// Added to an address, this gives the file offset. It is zero for a raw frame.
    pub(crate) bias: u64,
    pub(crate) counted_as: CountedAs,
}

impl Resolution {
    /// The file is still to be parsed.
    pub(crate) const PENDING: Self = Self {
        status_and_id: StatusAndId::RAW,
        bias: 0,
        counted_as: CountedAs::NOTHING,
    };

    pub(crate) fn raw(reason: RawReason) -> Self {
        Self {
            counted_as: CountedAs::raw(reason),
            ..Self::PENDING
        }
    }

    #[inline]
    pub(crate) fn new(
        id: Result<BuildId, RawReason>,
        origin: Origin,
        held_by: HeldBy,
        bias: u64,
    ) -> Self {
        id.map_or_else(Self::raw, |id| Self {
            status_and_id: StatusAndId::valid(&id),
            bias,
            counted_as: CountedAs::valid(origin, held_by),
        })
    }

    pub(crate) fn is_pending(&self) -> bool {
        self.counted_as == CountedAs::NOTHING
    }
}

#[derive(Clone, Copy)]
#[cfg_attr(not(CONFIG_UNWIND_USER_EH_FRAME), allow(dead_code))]
pub(crate) struct Mapping {
    pub(crate) resolution: Resolution,
    /// Added to an address, this gives the file offset.
    pub(crate) bias: u64,
    /// From [`Backing::key`](crate::backing::Backing::key).
    pub(crate) file: usize,
    pub(crate) executable: bool,
    /// The resolution is from a parse, so nothing tells when it stops being true.
    pub(crate) parsed: bool,
}

/// What the remembered mappings depend on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Validity {
    pub(crate) layout: LayoutVersion,
    pub(crate) cache_generation: usize,
}

/// A [`LayoutVersion`] repeats after 2^31 changes, which take far longer than this.
const LIFETIME_MS: usize = 1000;

/// The mappings that the stacks on one CPU have met in one address space.
pub(crate) struct Remembered {
    validity: Option<Validity>,
    since: Tick,
    /// Bit `n` says that the mapping at index `n` was learned by the latest stack.
    learned: u64,
    mappings: Ranges<Mapping>,
}

static_assert!(ranges::CAPACITY <= u64::BITS as usize);

impl Remembered {
    pub(crate) const NOTHING: Self = Self {
        validity: None,
        since: Tick::ZERO,
        learned: 0,
        mappings: Ranges::new(Mapping {
            resolution: Resolution::PENDING,
            bias: 0,
            file: 0,
            executable: false,
            parsed: false,
        }),
    };

    /// Forgets what may no longer be true. With no `validity`, that is everything.
    ///
    /// `validity` must be read before anything that is then learned.
    #[inline]
    pub(crate) fn begin_stack(&mut self, validity: Option<Validity>) {
        let (now, mut learned) = (Tick::now(), core::mem::take(&mut self.learned));
        if validity.is_none()
            || validity != self.validity
            || !now.is_within(self.since, LIFETIME_MS)
        {
            (self.validity, self.since) = (validity, now);
            return self.mappings.clear();
        }
        while learned != 0 {
            let mapping = self.at(Place::new(learned.trailing_zeros() as usize));
            let counted_as = &mut mapping.resolution.counted_as;
            *counted_as = match mapping.parsed {
                true => CountedAs::NOTHING,
                false => counted_as.remembered(),
            };
            learned &= learned.wrapping_sub(1);
        }
    }

    #[inline]
    pub(crate) fn guess(&self, address: u64) -> Option<Place> {
        self.mappings.guess(address)
    }

    pub(crate) fn find(&mut self, address: u64) -> Option<Place> {
        self.mappings.find(address)
    }

    pub(crate) fn at(&mut self, place: Place) -> &mut Mapping {
        &mut self.mappings.at(place).value
    }

    /// Keeps the VMA at `address`, in place of an `old` description if there is one.
    #[inline]
    pub(crate) fn learn(
        &mut self,
        address: u64,
        old: Option<Place>,
        vma: Range<Mapping>,
    ) -> &Mapping {
        let place = old.unwrap_or_else(|| self.mappings.make_room(address));
        *self.mappings.at(place) = vma;
        self.learned |= 1 << place.index();
        self.at(place)
    }
}
