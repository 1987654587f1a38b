// SPDX-License-Identifier: GPL-2.0

//! One OTLP/HTTP request, and what the specification makes of its answer.
//!
//! curl sends it. That brings TLS and proxies, whose Rust libraries bidprof's licence cannot link.

use std::env;
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::process::{Command, Stdio};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use bidprof_format::wire::Fields;
use flate2::Compression;
use flate2::write::GzEncoder;
use rustix::fs::{MemfdFlags, memfd_create};

use crate::endpoint::Endpoint;
use crate::{calendar, procfs, text};

/// The limits that the specification recommends.
const MAX_REQUEST: usize = 64 << 20;
const MAX_RESPONSE: u64 = 4 << 20;
const MAX_MESSAGE: usize = 300;
const HEADER_VARIABLES: [&str; 2] = [
    "OTEL_EXPORTER_OTLP_PROFILES_HEADERS",
    "OTEL_EXPORTER_OTLP_HEADERS",
];

pub enum Answer {
    /// With what the server had to say, if it took only a part or gave a warning.
    Accepted(Option<String>),
    /// It must not be sent again.
    Refused(String),
    /// With the delay that the server asks for, if any.
    Later(String, Option<Duration>),
}

/// A request's body, ready to be sent again and again.
pub struct Body(File);

impl Body {
    pub fn new(request: &[u8]) -> Result<Self> {
        ensure!(
            request.len() <= MAX_REQUEST,
            "as OTLP it passes the limit of {} MiB; rotate more often",
            MAX_REQUEST >> 20
        );
        let file = File::from(memfd_create("request", MemfdFlags::CLOEXEC)?);
        let mut encoder = GzEncoder::new(file, Compression::fast());
        encoder.write_all(request)?;
        Ok(Self(encoder.finish()?))
    }
}

fn percent_decode(text: &str) -> Option<Vec<u8>> {
    let mut parts = text.split('%');
    let mut bytes = Vec::from(parts.next()?);
    for part in parts {
        let (code, rest) = part.split_at_checked(2)?;
        bytes.push(u8::from_str_radix(code, 16).ok()?);
        bytes.extend(rest.bytes());
    }
    Some(bytes)
}

/// From `KEY=VALUE`, as OpenTelemetry's exporters take it.
fn header(pair: &str) -> Option<String> {
    let (key, value) = pair.split_once('=')?;
    let (key, value) = (
        key.trim(),
        String::from_utf8(percent_decode(value.trim())?).ok()?,
    );
    let is_token = |it: u8| it.is_ascii_alphanumeric() || b"-_.".contains(&it);
    let is_valid =
        !key.is_empty() && key.bytes().all(is_token) && !value.contains(char::is_control);
    is_valid.then(|| format!("{key}: {value}"))
}

/// The bytes of a field of a protocol buffer that has only numbers and byte strings.
fn field(message: &[u8], wanted: u64) -> Option<&[u8]> {
    let mut fields = Fields(message);
    loop {
        let key = fields.number()?;
        match key & 7 {
            0 => drop(fields.number()?),
            2 if key >> 3 == wanted => return fields.bytes(),
            2 => drop(fields.bytes()?),
            _ => return None,
        }
    }
}

fn excerpt(bytes: &[u8]) -> String {
    text::printable(bytes[..bytes.len().min(MAX_MESSAGE)].trim_ascii())
}

fn delay(retry_after: &str) -> Option<Duration> {
    let until = || {
        let time =
            SystemTime::UNIX_EPOCH + Duration::from_nanos(calendar::parse_http(retry_after)?);
        Some(time.duration_since(SystemTime::now()).unwrap_or_default())
    };
    retry_after
        .parse()
        .ok()
        .map(Duration::from_secs)
        .or_else(until)
}

fn judge(status: u16, retry_after: &str, body: &[u8]) -> Answer {
    const PARTIAL_SUCCESS: u64 = 1;
    // In `Status`, and in the partial success.
    const MESSAGE: u64 = 2;
    // Pyroscope answers in plain text.
    let cause = || {
        format!(
            "HTTP {status} {}",
            excerpt(field(body, MESSAGE).unwrap_or(body))
        )
        .trim_end()
        .to_owned()
    };
    match status {
        200..300 => {
            let partial = field(body, PARTIAL_SUCCESS).filter(|it| !it.is_empty());
            Answer::Accepted(
                partial.map(|it| excerpt(field(it, MESSAGE).unwrap_or(b"it rejected a part"))),
            )
        }
        429 | 502 | 503 | 504 => Answer::Later(cause(), delay(retry_after)),
        _ => Answer::Refused(cause()),
    }
}

pub struct Client {
    /// curl's settings. On its command line, any user could read the secrets among them.
    settings: File,
}

impl Client {
    pub fn new(endpoint: &Endpoint) -> Result<Self> {
        let mut headers = vec![
            "Content-Type: application/x-protobuf".to_owned(),
            "Content-Encoding: gzip".to_owned(),
            format!("User-Agent: bidprof/{}", env!("CARGO_PKG_VERSION")),
            "Expect:".to_owned(),
        ];
        if let Some((name, list)) = HEADER_VARIABLES
            .iter()
            .find_map(|it| Some((it, env::var(it).ok()?)))
        {
            for pair in list.split(',').filter(|it| !it.trim().is_empty()) {
                headers.push(
                    header(pair)
                        .with_context(|| format!("{name} must be like KEY=VALUE,KEY=VALUE"))?,
                );
            }
        }
        // curl inherits it.
        let mut settings = File::from(memfd_create("curl", MemfdFlags::empty())?);
        for (name, value) in headers
            .iter()
            .map(|it| ("header", &it[..]))
            .chain([("url", endpoint.url())])
        {
            writeln!(settings, "{name} = {}", text::quoted(value))?;
        }
        require_curl()?;
        Ok(Self { settings })
    }

    pub fn send(&self, body: &mut Body) -> io::Result<Answer> {
        body.0.rewind()?;
        let mut curl = Command::new("curl")
            .args([
                "--disable",
                "--silent",
                "--show-error",
                "--globoff",
                "--data-binary",
                "@-",
            ])
            .args(["--connect-timeout", "5", "--max-time", "120"])
            .args(["--speed-limit", "1", "--speed-time", "10"])
            .args([
                "--write-out",
                "%{stderr}\n%{http_code} %header{retry-after}",
            ])
            .arg("--config")
            .arg(procfs::path_of(&self.settings))
            .stdin(body.0.try_clone()?)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()?;
        let mut response = Vec::new();
        if let Some(stdout) = curl.stdout.take() {
            stdout.take(MAX_RESPONSE + 1).read_to_end(&mut response)?;
        }
        let ended = curl.wait_with_output()?;
        if response.len() as u64 > MAX_RESPONSE {
            return Ok(Answer::Refused(format!(
                "the answer passes {} MiB",
                MAX_RESPONSE >> 20
            )));
        }
        let report = String::from_utf8_lossy(&ended.stderr);
        let (error, last) = report.rsplit_once('\n').unwrap_or((&report, ""));
        let (status, retry_after) = last.split_once(' ').unwrap_or_default();
        Ok(match status.parse() {
            Ok(status @ 200..) => judge(status, retry_after.trim(), &response),
            _ => Answer::Later(excerpt(error.as_bytes()), None),
        })
    }
}

pub fn require_curl() -> Result<()> {
    let version = Command::new("curl").arg("--version").output();
    version.map(drop).context("pushing needs the program curl")
}
