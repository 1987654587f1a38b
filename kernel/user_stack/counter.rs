// SPDX-License-Identifier: GPL-2.0

//! Enums whose variants are lines of the `stats` file.

pub(crate) trait Counter: Copy + 'static {
    /// Each variant, with its name in the file.
    const LABELED: &'static [(Self, &'static str)];
    /// The index after the last variant's.
    const END: usize;

    /// The counter's index in the per-CPU array of all counters.
    fn index(self) -> usize;
}

/// Defines a [`Counter`] whose variants take the indices from `$first` on.
macro_rules! counters {
    (
        $(#[$meta:meta])*
        enum $name:ident starts_at $first:expr;
        $($(#[$doc:meta])* $variant:ident = $label:literal,)*
    ) => {
        $(#[$meta])*
        #[derive(Clone, Copy, PartialEq, Eq)]
        // A word, so that a `Result` with this as its error is returned in registers.
        #[repr(usize)]
        pub(crate) enum $name {
            $($(#[$doc])* $variant,)*
        }

        impl $crate::counter::Counter for $name {
            const LABELED: &'static [(Self, &'static str)] = &[$((Self::$variant, $label),)*];
            const END: usize = $first + Self::LABELED.len();

            fn index(self) -> usize {
                (self as usize).wrapping_add($first)
            }
        }
    };
}
pub(crate) use counters;
