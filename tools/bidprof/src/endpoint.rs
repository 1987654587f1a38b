// SPDX-License-Identifier: GPL-2.0

//! The URL of a server that takes OTLP profiles over HTTP.

use std::fmt;
use std::str::FromStr;

const DEFAULT_PATH: &str = "/v1development/profiles";

#[derive(Clone)]
pub struct Endpoint {
    url: String,
    /// The URL for messages. It has no password, and no query, which may hold a token.
    shown: String,
}

impl FromStr for Endpoint {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let expected = "expected an http:// or https:// URL, such as http://collector:4318";
        let (scheme, rest) = text.split_once("://").ok_or(expected)?;
        let (location, query) = rest.split_at(rest.find(['?', '#']).unwrap_or(rest.len()));
        let (authority, path) = location.split_at(location.find('/').unwrap_or(location.len()));
        let server = authority.rsplit('@').next().unwrap_or(authority);
        let (host, port) = match server.rsplit_once(':') {
            Some((host, port)) if !server.ends_with(']') => (host, port),
            _ => (server, "80"),
        };
        let is_web = ["http", "https"].contains(&&scheme.to_lowercase()[..]);
        if !is_web || host.is_empty() || !text.bytes().all(|it| it.is_ascii_graphic()) {
            return Err(expected);
        }
        port.parse::<std::num::NonZeroU16>()
            .map_err(|_| "expected a port from 1 to 65535")?;
        let path = if path.len() > 1 { path } else { DEFAULT_PATH };
        Ok(Self {
            url: format!("{scheme}://{authority}{path}{query}"),
            shown: format!("{scheme}://{server}{path}"),
        })
    }
}

impl Endpoint {
    pub fn url(&self) -> &str {
        &self.url
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.shown)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bare_server_gets_the_standard_path_and_secrets_are_not_shown() {
        let endpoint: Endpoint = "https://me:secret@[::1]/?key=secret".parse().unwrap();
        assert_eq!(
            endpoint.url(),
            "https://me:secret@[::1]/v1development/profiles?key=secret"
        );
        assert_eq!(endpoint.to_string(), "https://[::1]/v1development/profiles");
        assert_eq!(
            "http://a:1/own".parse::<Endpoint>().unwrap().url(),
            "http://a:1/own"
        );
        for bad in [
            "a:4318",
            "file:///tmp/x",
            "http://",
            "http://a:0",
            "http://a:b",
            "http://a/ b",
        ] {
            assert!(bad.parse::<Endpoint>().is_err(), "{bad}");
        }
    }
}
