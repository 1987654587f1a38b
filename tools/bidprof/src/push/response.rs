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

/// OTLP allows sending the same request again only after `Retryable` and `TimedOut`.
pub enum SendResult {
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

pub struct Response<'a> {
    pub status: u16,
    pub content_type: &'a str,
    pub retry_after: &'a str,
    pub body: &'a [u8],
}

enum FieldValue<'a> {
    Number(u64),
    Bytes(&'a [u8]),
}

/// The first field with this number. `None` also unless the whole message is a protocol buffer of
/// numbers and byte strings.
fn field(message: &[u8], number: u64) -> Option<FieldValue<'_>> {
    let (mut fields, mut found) = (Fields(message), None);
    while !fields.is_empty() {
        let key = fields.number()?;
        let value = match key & 7 {
            0 => FieldValue::Number(fields.number()?),
            2 => FieldValue::Bytes(fields.bytes()?),
            _ => return None,
        };
        found = found.or((key >> 3 == number).then_some(value));
    }
    found
}

fn bytes_field(message: &[u8], number: u64) -> Option<&[u8]> {
    match field(message, number)? {
        FieldValue::Bytes(bytes) => Some(bytes),
        FieldValue::Number(_) => None,
    }
}

pub fn excerpt(bytes: &[u8]) -> String {
    text::printable(bytes[..bytes.len().min(MAX_MESSAGE)].trim_ascii())
}

impl Response<'_> {
    pub fn classify(&self) -> (SendResult, String) {
        let result = match self.status {
            200..300 if self.is_otlp() => return self.success(),
            429 | 502 | 503 | 504 => SendResult::Retryable(self.delay()),
            400 | 422 if !self.is_from_web_server() => SendResult::Refused,
            413 => SendResult::TooLarge,
            408 | 500 | 506.. => SendResult::Failed,
            _ => SendResult::Misconfigured,
        };
        // Pyroscope answers in plain text.
        let status = bytes_field(self.body, MESSAGE);
        let detail = match self.status {
            200..300 => "with an answer that is not OTLP's".to_owned(),
            _ => excerpt(status.unwrap_or(self.body)),
        };
        let message = format!("HTTP {} {detail}", self.status);
        (result, message.trim_end().to_owned())
    }

    /// A login page, a health check or a web interface answers 200 too.
    fn is_otlp(&self) -> bool {
        let body = self.body.trim_ascii();
        matches!(body, b"" | b"{}" | br#"{"partialSuccess":{}}"#)
            || self.content_type.contains("protobuf")
            || bytes_field(self.body, PARTIAL_SUCCESS).is_some()
    }

    /// A web server's own 400 is about the connection, such as `http://` to a TLS port, not the
    /// data.
    fn is_from_web_server(&self) -> bool {
        self.content_type.starts_with("text/html")
            || self
                .body
                .starts_with(b"Client sent an HTTP request to an HTTPS server")
    }

    fn success(&self) -> (SendResult, String) {
        let partial = bytes_field(self.body, PARTIAL_SUCCESS).unwrap_or_default();
        let message = excerpt(bytes_field(partial, MESSAGE).unwrap_or_default());
        // A request has only one profile, so a rejection is of the whole request.
        if let Some(FieldValue::Number(1..)) = field(partial, REJECTED_PROFILES) {
            let cause = format!("it was rejected, and the server says: {message}");
            return (SendResult::Refused, cause);
        }
        (SendResult::Accepted, message)
    }

    fn delay(&self) -> Option<Duration> {
        if let Ok(seconds) = self.retry_after.parse() {
            return Some(Duration::from_secs(seconds));
        }
        let time = DateTimeParser::new().parse_timestamp(self.retry_after);
        let time = SystemTime::from(time.ok()?);
        time.duration_since(SystemTime::now()).ok()
    }
}
