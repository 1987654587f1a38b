// SPDX-License-Identifier: GPL-2.0

//! What recording needs of the user and the kernel, and how to get it.

use std::fs;
use std::path::Path;

use anyhow::{Result, bail, ensure};

use crate::procfs;

const CAP_SYS_ADMIN: u64 = 1 << 21;
const CAP_PERFMON: u64 = 1 << 38;
const CAP_BPF: u64 = 1 << 39;

const USUAL_FREQUENCY: u32 = 999;

pub const DENIED: &str = "a container, seccomp or kernel lockdown forbids it; \
    record as root on the host, or in a privileged container";

fn capabilities() -> u64 {
    let held = procfs::status(std::process::id(), "CapEff").unwrap_or_default();
    u64::from_str_radix(&held, 16).unwrap_or(0)
}

/// Fails without CAP_SYS_ADMIN. `what` is something that CAP_BPF and CAP_PERFMON do not allow.
pub fn need_admin(what: &str) -> Result<()> {
    ensure!(
        capabilities() & CAP_SYS_ADMIN != 0,
        "{what} needs root or CAP_SYS_ADMIN; run it with sudo"
    );
    Ok(())
}

/// Fails unless the stacks of other threads can be taken.
pub fn check_thread_stacks() -> Result<()> {
    // The file comes with the kfunc, and is far quicker to look for.
    ensure!(
        Path::new("/proc/self/user_stack").exists() || !Path::new("/proc/self").exists(),
        "this kernel cannot unwind the stack of another thread, as it lacks \
         bpf_unwind_task_stack(); boot one with CONFIG_UNWIND_USER_EH_FRAME=y"
    );
    need_admin("taking the stacks of other threads")
}

/// The kernel lowers this by itself when samples take long.
fn max_frequency() -> Option<u64> {
    procfs::sysctl("perf_event_max_sample_rate")
}

/// The sampling rate in Hz, where the user has chosen none.
pub fn default_frequency() -> u32 {
    max_frequency().map_or(USUAL_FREQUENCY, |most| {
        most.min(USUAL_FREQUENCY.into()) as u32
    })
}

/// Fails with advice if recording cannot work. `frequency` is `None` for probes and waits.
pub fn check(frequency: Option<u32>) -> Result<()> {
    let own_pid = std::process::id();
    ensure!(
        fs::read_link("/proc/self").is_ok_and(|pid| pid == Path::new(&own_pid.to_string())),
        "/proc is missing or belongs to another PID namespace; run `mount -t proc proc /proc`"
    );
    let held = capabilities();
    ensure!(
        held & CAP_SYS_ADMIN != 0 || held & (CAP_BPF | CAP_PERFMON) == CAP_BPF | CAP_PERFMON,
        "recording needs root, or CAP_BPF and CAP_PERFMON; run it with sudo"
    );

    need("/sys/kernel", "sysfs mounted at /sys")?;
    need(
        "/proc/sys/kernel/perf_event_paranoid",
        "CONFIG_PERF_EVENTS=y",
    )?;
    need(
        "/proc/sys/kernel/unprivileged_bpf_disabled",
        "CONFIG_BPF_SYSCALL=y",
    )?;
    need("/sys/kernel/btf/vmlinux", "CONFIG_DEBUG_INFO_BTF=y")?;

    match (frequency, max_frequency()) {
        (Some(wanted), Some(most)) if u64::from(wanted) > most => bail!(
            "{wanted} Hz is above the kernel's limit of {most}; \
             lower -F, or raise the sysctl kernel.perf_event_max_sample_rate"
        ),
        _ => Ok(()),
    }
}

/// Fails unless `path` exists, which shows that the kernel has `option`.
pub fn need(path: &str, option: &str) -> Result<()> {
    ensure!(
        Path::new(path).exists(),
        "there is no {path}; boot a kernel with {option}"
    );
    Ok(())
}
