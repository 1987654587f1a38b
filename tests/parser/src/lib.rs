// SPDX-License-Identifier: GPL-2.0

//! The kernel's own parsers and table of ranges, compiled for the host.

// For `kernel::hash`.
extern crate self as kernel;

#[path = "../../../rust/kernel/hash.rs"]
pub mod hash;

#[forbid(unsafe_code)]
#[path = "../../../kernel/user_stack/content"]
mod content {
    pub(crate) mod elf;
}
#[forbid(unsafe_code)]
#[path = "../../../kernel/user_stack/build_id/notes.rs"]
mod notes;
#[cfg(test)]
#[path = "../../../kernel/user_stack/vma/ranges.rs"]
mod ranges;

// The step from arm64's vDSO needs a kernel, and is tested in one.
#[allow(dead_code)]
#[forbid(unsafe_code)]
#[path = "../../../kernel/user_stack/unwind"]
mod unwinder {
    pub(crate) mod arch;
    pub(crate) mod budget;
    pub(crate) mod cfi;
    pub(crate) mod code;
    pub(crate) mod error;
    pub(crate) mod step;
}

mod checked_source;
mod files;
pub mod generate;
pub mod promises;
pub mod readelf;
pub mod unwind;

pub use files::visit_elf_files;

#[cfg(test)]
mod tests {
    mod elf;
    mod evidence;
    mod programs;
    mod ranges;
    mod steps;
    mod tables;

    /// Runs `property` once per seed. A failure's output ends with the seed.
    fn for_seeds(count: u64, mut property: impl FnMut(&mut fastrand::Rng)) {
        struct Seed(u64);
        impl Drop for Seed {
            fn drop(&mut self) {
                if std::thread::panicking() {
                    eprintln!("seed {}", self.0);
                }
            }
        }
        for seed in (0..count).map(Seed) {
            property(&mut fastrand::Rng::with_seed(seed.0));
        }
    }
}
