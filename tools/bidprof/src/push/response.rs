// SPDX-License-Identifier: GPL-2.0

//! What an HTTP response means, by the OTLP specification.

use std::time::{Duration, SystemTime};

use bidprof_format::wire::Fields;
use jiff::fmt::rfc2822::DateTimeParser;

use crate::text;

const MAX_MESSAGE: usize = 300;
/// A field of `ExportProfilesServiceResponse`.
const PARTIAL_SUCCESS: u64 = 1;
/// A field of `ExportProfilesPartialSuccess`.
const REJECTED_PROFILES: u64 = 1;
/// A field of both `ExportProfilesPartialSuccess` and `Status`.
const MESSAGE: u64 = 2;

/// Only after `Retryable` and `TimedOut` does OTLP allow the same request again.
pub enum ResultKind {
    Accepted,
    /// With the delay that the server asks for, if any.
    Retryable(Option<Duration>),
    TimedOut,
    /// The request's data is at fault.
    Refused,
    TooLarge,
    /// The address or the credentials are at fault, so any other request would fail too.
    Misconfigured,
    /// It is not known whether the data or the server is at fault.
    Failed,
}

pub struct SendResult {
    pub kind: ResultKind,
    /// With `Accepted`, the server's warning or nothing.
    pub message: String,
}

pub struct Response<'a> {
    pub status: u16,
    pub content_type: &'a str,
    pub retry_after: &'a str,
    pub body: &'a [u8],
}

/// A protocol buffer that has only numbers and byte strings.
#[derive(Default)]
struct Decoded<'a> {
    numbers: Vec<(u64, u64)>,
    strings: Vec<(u64, &'a [u8])>,
}

impl<'a> Decoded<'a> {
    fn new(message: &'a [u8]) -> Option<Self> {
        let (mut fields, mut decoded) = (Fields(message), Self::default());
        while !fields.is_empty() {
            let key = fields.number()?;
            match key & 7 {
                0 => decoded.numbers.push((key >> 3, fields.number()?)),
                2 => decoded.strings.push((key >> 3, fields.bytes()?)),
                _ => return None,
            }
        }
        Some(decoded)
    }

    fn number(&self, field: u64) -> u64 {
        let found = self.numbers.iter().find(|(it, _)| *it == field);
        found.map_or(0, |&(_, number)| number)
    }

    fn bytes(&self, field: u64) -> Option<&'a [u8]> {
        let found = self.strings.iter().find(|(it, _)| *it == field);
        found.map(|&(_, bytes)| bytes)
    }
}

pub fn excerpt(bytes: &[u8]) -> String {
    text::printable(bytes[..bytes.len().min(MAX_MESSAGE)].trim_ascii())
}

impl Response<'_> {
    pub fn classify(&self) -> SendResult {
        let kind = match self.status {
            200..300 if self.is_otlp() => return self.success(),
            429 | 502 | 503 | 504 => ResultKind::Retryable(self.delay()),
            400 | 422 if !self.is_from_web_server() => ResultKind::Refused,
            413 => ResultKind::TooLarge,
            408 | 500 | 506.. => ResultKind::Failed,
            _ => ResultKind::Misconfigured,
        };
        // Pyroscope answers in plain text.
        let status = Decoded::new(self.body).and_then(|it| it.bytes(MESSAGE));
        let detail = match self.status {
            200..300 => "with an answer that is not OTLP's".to_owned(),
            _ => excerpt(status.unwrap_or(self.body)),
        };
        let message = format!("HTTP {} {detail}", self.status);
        SendResult {
            kind,
            message: message.trim_end().to_owned(),
        }
    }

    /// A login page, a health check or a web interface answers 200 too.
    fn is_otlp(&self) -> bool {
        let body = self.body.trim_ascii();
        matches!(body, b"" | b"{}" | br#"{"partialSuccess":{}}"#)
            || self.content_type.contains("protobuf")
            || Decoded::new(self.body).is_some_and(|it| it.bytes(PARTIAL_SUCCESS).is_some())
    }

    /// Such a 400 is about the connection, as for `http://` to a TLS port, and not about the data.
    fn is_from_web_server(&self) -> bool {
        self.content_type.starts_with("text/html")
            || self
                .body
                .starts_with(b"Client sent an HTTP request to an HTTPS server")
    }

    fn success(&self) -> SendResult {
        let partial = Decoded::new(self.body)
            .and_then(|it| Decoded::new(it.bytes(PARTIAL_SUCCESS)?))
            .unwrap_or_default();
        let message = excerpt(partial.bytes(MESSAGE).unwrap_or_default());
        if partial.number(REJECTED_PROFILES) == 0 {
            return SendResult {
                kind: ResultKind::Accepted,
                message,
            };
        }
        // A request has only one profile.
        SendResult {
            kind: ResultKind::Refused,
            message: format!("it was rejected, and the server says: {message}"),
        }
    }

    fn delay(&self) -> Option<Duration> {
        if let Ok(seconds) = self.retry_after.parse() {
            return Some(Duration::from_secs(seconds));
        }
        let time = DateTimeParser::new()
            .parse_timestamp(self.retry_after)
            .ok()?;
        SystemTime::from(time)
            .duration_since(SystemTime::now())
            .ok()
    }
}
