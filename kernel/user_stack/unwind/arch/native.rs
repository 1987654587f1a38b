// SPDX-License-Identifier: GPL-2.0

//! The architecture that the kernel is built for.

#[cfg(CONFIG_ARM64)]
pub(crate) type Native = super::arm64::Arm64;
#[cfg(CONFIG_X86_64)]
pub(crate) type Native = super::x86_64::X86_64;
