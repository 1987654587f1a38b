// SPDX-License-Identifier: GPL-2.0

//! The syntax of probe points, in section names and after `--probe`.

use anyhow::{Context, Result, bail, ensure};

const FORMS: &str = "expected kprobe/FUNCTION[+OFFSET], kretprobe/FUNCTION, \
    uprobe/FILE:FUNCTION[+OFFSET], uretprobe/FILE:FUNCTION, tracepoint/CATEGORY/NAME \
    or NAME=FUNCTION[+OFFSET]";

/// An instruction of a function, or its return.
#[derive(Debug, PartialEq, Eq)]
pub struct FunctionSite {
    pub function: String,
    pub offset: usize,
    pub on_return: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum ProbePoint {
    Kernel(FunctionSite),
    User { file: String, site: FunctionSite },
    Tracepoint { category: String, name: String },
}

/// The type of BPF program that a point runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ProgramKind {
    Probe,
    Tracepoint,
}

impl ProgramKind {
    /// The map in bidprof.h through which a user's program reaches the recorder.
    pub fn jump_table(self) -> &'static str {
        match self {
            Self::Probe => "bidprof_probe",
            Self::Tracepoint => "bidprof_trace",
        }
    }
}

fn word(text: &str, what: &str) -> Result<String> {
    ensure!(!text.is_empty(), "the {what} is missing");
    let is_plain = |c: char| c.is_alphanumeric() || "_.$@-".contains(c);
    ensure!(
        text.chars().all(is_plain) && !text.starts_with('.'),
        "{text:?} is not a {what}"
    );
    Ok(text.to_owned())
}

fn offset(text: &str) -> Result<usize> {
    let (digits, radix) = match text.strip_prefix("0x").or(text.strip_prefix("0X")) {
        Some(digits) => (digits, 16),
        None => (text, 10),
    };
    match u32::from_str_radix(digits, radix) {
        Ok(offset) if !digits.starts_with('+') => Ok(offset as usize),
        _ => bail!("{text:?} is not an offset, such as 16 or 0x10"),
    }
}

fn site(text: &str, on_return: bool) -> Result<FunctionSite> {
    let (function, offset) = match text.split_once('+') {
        Some((function, rest)) => (function, offset(rest.trim())?),
        None => (text, 0),
    };
    ensure!(!on_return || offset == 0, "a return probe takes no offset");
    Ok(FunctionSite {
        function: word(function.trim(), "function name")?,
        offset,
        on_return,
    })
}

impl ProbePoint {
    /// Returns the name that reports give the point, and the point.
    pub fn parse(text: &str) -> Result<(&str, Self)> {
        let text = text.trim();
        let point = match text.split_once('/') {
            Some((kind @ ("kprobe" | "kretprobe"), rest)) => {
                Self::Kernel(site(rest, kind == "kretprobe")?)
            }
            Some((kind @ ("uprobe" | "uretprobe"), rest)) => {
                let (file, rest) = rest.rsplit_once(':').context("expected FILE:FUNCTION")?;
                ensure!(!file.is_empty(), "the file is missing");
                Self::User {
                    file: file.to_owned(),
                    site: site(rest, kind == "uretprobe")?,
                }
            }
            Some(("tracepoint" | "tp", rest)) => {
                let parts = rest.split_once(['/', ':']);
                let (category, name) = parts.context("expected CATEGORY/NAME")?;
                Self::Tracepoint {
                    category: word(category, "category")?,
                    name: word(name, "tracepoint name")?,
                }
            }
            Some(_) => bail!(FORMS),
            None => {
                let (name, rest) = text.split_once('=').context(FORMS)?;
                word(name.trim(), "name")?;
                return Ok((name.trim(), Self::Kernel(site(rest, false)?)));
            }
        };
        Ok((text, point))
    }

    pub fn kind(&self) -> ProgramKind {
        match self {
            Self::Tracepoint { .. } => ProgramKind::Tracepoint,
            _ => ProgramKind::Probe,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(function: &str, offset: usize, on_return: bool) -> FunctionSite {
        FunctionSite {
            function: function.into(),
            offset,
            on_return,
        }
    }

    #[test]
    fn every_form() {
        let kernel = ProbePoint::Kernel;
        let user = |file: &str, site| ProbePoint::User {
            file: file.into(),
            site,
        };
        let switch = || ProbePoint::Tracepoint {
            category: "sched".into(),
            name: "sched_switch".into(),
        };
        for (text, expected) in [
            ("kprobe/f", kernel(at("f", 0, false))),
            ("kprobe/f.isra.0+0x1F", kernel(at("f.isra.0", 31, false))),
            ("kretprobe/f", kernel(at("f", 0, true))),
            (
                "uprobe//a b/c++:x=1:f+8",
                user("/a b/c++:x=1", at("f", 8, false)),
            ),
            ("uretprobe/libc.so.6:f", user("libc.so.6", at("f", 0, true))),
            ("tracepoint/sched/sched_switch", switch()),
            ("tp/sched:sched_switch", switch()),
        ] {
            assert_eq!(ProbePoint::parse(text).unwrap(), (text, expected));
        }
        for text in ["mine=f+010", " mine = f + 10\r\n"] {
            let parsed = ProbePoint::parse(text).unwrap();
            assert_eq!(parsed, ("mine", kernel(at("f", 10, false))));
        }
    }

    #[test]
    fn each_mistake_is_named() {
        for (text, cause) in [
            ("", "expected kprobe/"),
            ("vfs_read", "expected kprobe/"),
            ("xdp/eth0", "expected kprobe/"),
            ("kprobe/", "function name is missing"),
            ("kprobe/a b", "not a function name"),
            ("kprobe/f+", "not an offset"),
            ("kprobe/f++4", "not an offset"),
            ("kprobe/f+99999999999", "not an offset"),
            ("kretprobe/f+4", "takes no offset"),
            ("uprobe//bin/sh", "FILE:FUNCTION"),
            ("uprobe/:f", "file is missing"),
            ("tracepoint/sched", "CATEGORY/NAME"),
            ("tracepoint/../x", "not a category"),
            ("=f", "name is missing"),
            ("name=", "function name is missing"),
        ] {
            let error = ProbePoint::parse(text).unwrap_err().to_string();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }
}
