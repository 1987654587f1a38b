// SPDX-License-Identifier: GPL-2.0

//! Dates and times of day. A time is in nanoseconds since 1970.

use std::ffi::{CStr, CString};
use std::time::Duration;

const SECOND: u64 = 1_000_000_000;

fn blank() -> libc::tm {
    // SAFETY: It has only integers and a pointer, for which zero is valid.
    unsafe { std::mem::zeroed() }
}

/// Reads the start of `text` by a format of strptime(3). Also returns the rest.
fn fields<'a>(text: &'a str, format: &CStr) -> Option<(libc::tm, &'a str)> {
    let (copy, mut fields) = (CString::new(text).ok()?, blank());
    // SAFETY: Both strings end in a NUL, and `fields` is valid for writes.
    let end = unsafe { libc::strptime(copy.as_ptr(), format.as_ptr(), &mut fields) };
    let length = end.addr().checked_sub(copy.as_ptr().addr())?;
    Some((fields, text.get(length..)?))
}

/// With the zone's distance east of UTC in seconds, or in local time.
fn time_of(mut fields: libc::tm, zone: Option<i64>) -> Option<u64> {
    let day = fields.tm_mday;
    fields.tm_isdst = -1;
    // SAFETY: `fields` is valid for reads and writes.
    let seconds = unsafe {
        match zone {
            Some(east) => libc::timegm(&mut fields) - east,
            None => libc::mktime(&mut fields),
        }
    };
    // The 30th of February would have become a day in March.
    let seconds = u64::try_from(seconds)
        .ok()
        .filter(|_| fields.tm_mday == day);
    seconds?.checked_mul(SECOND)
}

/// Such as `2026-01-31 09:30` or `2026-01-31T09:30:00.5+01:00`. With no zone it is local time.
pub fn parse_iso(text: &str) -> Option<u64> {
    let text = text.replacen('T', " ", 1);
    let (time, rest) =
        fields(&text, c"%Y-%m-%d %H:%M:%S").or_else(|| fields(&text, c"%Y-%m-%d %H:%M"))?;
    let (fraction, zone) = rest.split_at(rest.find(['Z', '+', '-']).unwrap_or(rest.len()));
    let fraction = match fraction.trim_end() {
        "" => Duration::ZERO,
        digits if digits.starts_with('.') => {
            Duration::try_from_secs_f64(digits.parse().ok()?).ok()?
        }
        _ => return None,
    };
    let zone = match fields(zone, c"%z") {
        Some((zone, "")) => Some(zone.tm_gmtoff),
        _ if zone.is_empty() => None,
        _ => return None,
    };
    time_of(time, zone)?.checked_add(fraction.as_nanos().try_into().ok()?)
}

/// Such as `Sat, 31 Jan 2026 08:30:00 GMT`.
pub fn parse_http(text: &str) -> Option<u64> {
    time_of(fields(text, c"%a, %d %b %Y %H:%M:%S GMT")?.0, Some(0))
}

/// Such as `2026-01-31T08:30:00Z`.
pub fn format_iso(time: u64) -> String {
    let (seconds, mut fields) = ((time / SECOND) as libc::time_t, blank());
    // SAFETY: Both pointers are valid.
    unsafe { libc::gmtime_r(&seconds, &mut fields) };
    format!(
        "{}-{:02}-{:02}T{:02}:{:02}:{:02}Z",
        fields.tm_year + 1900,
        fields.tm_mon + 1,
        fields.tm_mday,
        fields.tm_hour,
        fields.tm_min,
        fields.tm_sec
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_agree_with_date() {
        // date -ud 2026-01-31T08:30:00 +%s
        let time = 1_769_848_200 * SECOND;
        assert_eq!(format_iso(time), "2026-01-31T08:30:00Z");
        assert_eq!(parse_iso("2026-01-31 08:30Z"), Some(time));
        assert_eq!(
            parse_iso("2026-01-31T09:30:00.5+01:00"),
            Some(time + SECOND / 2)
        );
        for bad in [
            "09:30",
            "2026-02-30T09:30",
            "2026-01-31T09:30:00 noon",
            "1969-01-31T09:30Z",
        ] {
            assert_eq!(parse_iso(bad), None, "{bad}");
        }
    }
}
