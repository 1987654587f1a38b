// SPDX-License-Identifier: GPL-2.0

//! The kernel's own parser and table of ranges, compiled for the host.

#[allow(dead_code)]
#[forbid(unsafe_code)]
#[path = "../../../kernel/build_id/unwind/code/mod.rs"]
mod code;
// The step from arm64's vDSO needs a kernel, and is tested in one.
#[allow(dead_code)]
#[forbid(unsafe_code)]
#[path = "../../../kernel/build_id/unwind/dwarf/mod.rs"]
mod dwarf;
#[forbid(unsafe_code)]
#[path = "../../../kernel/build_id/file/elf.rs"]
mod elf;
#[cfg(test)]
#[path = "../../../kernel/build_id/ranges.rs"]
mod ranges;

mod files;
pub mod generate;
pub mod promises;
pub mod readelf;
pub mod unwind;
mod watched;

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
