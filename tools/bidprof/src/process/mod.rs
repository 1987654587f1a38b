// SPDX-License-Identifier: GPL-2.0

//! What each recorded process has in its memory.

pub mod address_space;
