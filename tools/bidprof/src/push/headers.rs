// SPDX-License-Identifier: GPL-2.0

//! The headers that OpenTelemetry's environment variables ask for.

use std::env;

use anyhow::{Context, Result};
use percent_encoding::percent_decode_str;

/// The first variable that is set and not empty is used.
const VARIABLES: [&str; 2] = [
    "OTEL_EXPORTER_OTLP_PROFILES_HEADERS",
    "OTEL_EXPORTER_OTLP_HEADERS",
];

/// Converts `KEY=VALUE` to the form that curl's `--header` takes.
fn parse(pair: &str) -> Option<String> {
    let (key, value) = pair.split_once('=')?;
    let key = key.trim();
    let value = percent_decode_str(value.trim()).decode_utf8().ok()?;
    let is_token = |it: u8| it.is_ascii_alphanumeric() || b"-_.".contains(&it);
    if key.is_empty() || !key.bytes().all(is_token) || value.contains(char::is_control) {
        return None;
    }
    // With a colon and no value, curl would leave the header out.
    if value.trim().is_empty() {
        return Some(format!("{key};"));
    }
    Some(format!("{key}: {value}"))
}

pub fn from_environment() -> Result<Vec<String>> {
    for name in VARIABLES {
        let list = env::var_os(name).unwrap_or_default();
        let list = list
            .to_str()
            .with_context(|| format!("{name} is not UTF-8"))?;
        if list.trim().is_empty() {
            continue;
        }
        // The error gives the entry's number and not its text, which may be a secret.
        let header = |(number, pair)| {
            parse(pair).context(format!(
                "{name} must be like KEY=VALUE,KEY=VALUE, on one line, with no quotes and with \
                 %2C for a comma in a value; entry {number} is not"
            ))
        };
        let pairs = (1..).zip(list.split(','));
        return pairs
            .filter(|(_, it)| !it.trim().is_empty())
            .map(header)
            .collect();
    }
    Ok(Vec::new())
}
