// SPDX-License-Identifier: GPL-2.0

//! Typed indices into a profile's tables.

/// Declares `u32` indices that cannot be mixed up. Each can index a `Vec` or an `Interner`.
macro_rules! indices {
    ($($name:ident),*) => {$(
        #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub u32);

        impl From<u32> for $name {
            fn from(index: u32) -> Self {
                Self(index)
            }
        }

        impl From<$name> for u32 {
            fn from(index: $name) -> Self {
                index.0
            }
        }

        impl<T> std::ops::Index<$name> for Vec<T> {
            type Output = T;

            fn index(&self, index: $name) -> &T {
                &self[index.0 as usize]
            }
        }

        impl<T> std::ops::IndexMut<$name> for Vec<T> {
            fn index_mut(&mut self, index: $name) -> &mut T {
                &mut self[index.0 as usize]
            }
        }
    )*};
}
pub(crate) use indices;

indices! { FrameIndex, FunctionIndex, ObjectIndex, OriginIndex, OwnerIndex }
indices! { StackIndex, StringIndex }

impl StringIndex {
    pub const EMPTY: Self = Self(0);
}
