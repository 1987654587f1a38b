// SPDX-License-Identifier: GPL-2.0

#![crate_type = "cdylib"]

mod circle {
    #[inline(never)]
    pub fn area(radius: u32) -> u32 {
        radius.wrapping_mul(radius)
    }
}

#[no_mangle]
pub extern "C" fn entry(radius: u32) -> u32 {
    circle::area(radius)
}
