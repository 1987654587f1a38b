// SPDX-License-Identifier: GPL-2.0

//! Sends one OTLP/HTTP request.
//!
//! It runs curl, which handles TLS and proxies. The licences of Rust's TLS libraries do not allow
//! linking them with bidprof.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use flate2::Compression;
use flate2::write::GzEncoder;
use rustix::fs::{MemfdFlags, memfd_create};

use super::headers;
use super::response::{Response, SendResult, excerpt};
use crate::endpoint::Endpoint;
use crate::procfs;

/// The limit that the specification recommends.
const MAX_RESPONSE: u64 = 4 << 20;
/// For `--write-out`. These lines follow curl's error message, if there is one.
const WRITE_OUT: &str =
    "%{stderr}\n%{http_code}\n%{size_upload}\n%{content_type}\n%header{retry-after}";
const CURL_TIMED_OUT: i32 = 28;

pub struct Client {
    /// The settings are in a file, since any user could read secrets on curl's command line.
    settings: File,
}

/// Quotes a value for curl's settings. It must have no control characters.
fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
}

fn compress(request: &[u8]) -> io::Result<File> {
    let file = File::from(memfd_create("request", MemfdFlags::CLOEXEC)?);
    let mut encoder = GzEncoder::new(file, Compression::fast());
    encoder.write_all(request)?;
    let mut file = encoder.finish()?;
    file.rewind()?;
    Ok(file)
}

impl Client {
    pub fn new(endpoint: &Endpoint) -> Result<Self> {
        let own_headers = [
            "Content-Type: application/x-protobuf".to_owned(),
            "Content-Encoding: gzip".to_owned(),
            format!("User-Agent: bidprof/{}", env!("CARGO_PKG_VERSION")),
            "Expect:".to_owned(),
        ];
        // Without `CLOEXEC`, so that curl inherits the file.
        let mut settings = File::from(memfd_create("curl", MemfdFlags::empty())?);
        for header in own_headers.into_iter().chain(headers::from_environment()?) {
            writeln!(settings, "header = {}", quoted(&header))?;
        }
        writeln!(settings, "url = {}", quoted(endpoint.url()))?;
        let version = Command::new("curl").arg("--version").output();
        version.context("pushing needs the program curl")?;
        Ok(Self { settings })
    }

    /// Returns the result and a message: the cause of a failure, or the server's warning if any.
    pub fn send(&self, request: &[u8], timeout: Duration) -> io::Result<(SendResult, String)> {
        let mut curl = Command::new("curl")
            .args(["--disable", "--silent", "--show-error", "--globoff"])
            .args(["--data-binary", "@-", "--write-out", WRITE_OUT])
            .args(["--connect-timeout", "5", "--max-time"])
            .arg(timeout.as_secs().to_string())
            .arg("--config")
            .arg(procfs::path_of(&self.settings))
            .stdin(compress(request)?)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()?;
        let mut body = Vec::new();
        if let Some(stdout) = curl.stdout.take() {
            stdout.take(MAX_RESPONSE + 1).read_to_end(&mut body)?;
        }
        let ended = curl.wait_with_output()?;
        if body.len() as u64 > MAX_RESPONSE {
            let message = format!("the answer passes {} MiB", MAX_RESPONSE >> 20);
            return Ok((SendResult::Failed, message));
        }

        let report = String::from_utf8_lossy(&ended.stderr);
        let mut lines = report.rsplitn(5, '\n');
        let [retry_after, content_type, uploaded, status, error] =
            [(); 5].map(|()| lines.next().unwrap_or_default().trim());
        if let Ok(status @ 200..) = status.parse() {
            let response = Response {
                status,
                content_type,
                retry_after,
                body: &body,
            };
            return Ok(response.classify());
        }
        let result = match ended.status.code() {
            Some(CURL_TIMED_OUT) if uploaded != "0" => SendResult::TimedOut,
            _ => SendResult::Retryable(None),
        };
        Ok((result, excerpt(error.as_bytes())))
    }
}
