# SPDX-License-Identifier: GPL-2.0
"""Booting a kernel under virtme-ng. scripts/guest-init is the other end."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from io import BufferedReader
from pathlib import Path
from typing import BinaryIO

from . import bidprof, kernel, roots, selftests
from .process import Failure, need, say
from .settings import REPO, Settings

COMMAND_TIMEOUT = 1800
# KASAN and lockdep make the kselftests several times slower.
DEBUG_COMMAND_TIMEOUT = 5400
SHELL_TIMEOUT = 8 * 3600

# Exit statuses for what is not the command's own doing.
HUNG = 124
CRASHED = 125
WARNED = 123

GUEST_INIT = REPO / "scripts/guest-init"

# What a hung guest is asked: print every log level, each CPU's stack, the blocked tasks.
SYSRQ_KEYS = "9lw"
SERIAL_BREAK = b"\x01b"


def build(settings: Settings) -> None:
    """Brings the parts named by BUILD= up to date."""
    builders = {"kernel": kernel.build, "selftests": selftests.build, "bidprof": bidprof.build}
    for part, builder in builders.items():
        if part in settings.parts:
            builder(settings)


def _prepare_job(settings: Settings, job: Path) -> None:
    environment = {
        "PATH": f"{settings.guest_dir}/bin:/usr/local/bin:/usr/bin:/usr/sbin:/bin:/sbin",
        "HOME": "/run/home",
        "LANG": "C.UTF-8",
        "KERNEL": settings.kernel,
        "KSELFTEST": str(settings.kselftest_dir),
        "MODULES": str(settings.modules),
        "REPO": str(REPO),
        "CACHE": str(settings.cache),
    }
    lines = (f"{name}={shlex.quote(value)}\n" for name, value in environment.items())
    (job / "environment").write_text("".join(lines))
    if settings.command:
        (job / "command").write_bytes(os.fsencode(settings.command) + b"\n")
    # QEMU's names for the two directions of a `pipe` device.
    os.mkfifo(job / "console.in")
    (job / "console.out").touch()
    if settings.share:
        # virtme-ng refuses most characters in a path.
        (job / "share").symlink_to(settings.share)


def _virtme(settings: Settings, job: Path, image: Path) -> list[str]:
    options = ["loglevel=4", "oops=panic", "panic=-1", "log_buf_len=4M", "pty.legacy_count=0"]
    # On a busy host, the check that the timer ticks can time out and panic.
    options.append("no_timer_check")
    options += [*settings.arch.kernel_options, *settings.kernel_options]
    command = [
        "virtme-run",
        f"--kimg={image}",
        f"--arch={settings.arch.qemu}",
        "--mods=none",
        "--force-9p",
        "--disable-microvm",
        f"--memory={settings.memory}",
        f"--cpus={1 if settings.icount else settings.cpus}",
        f"--rwdir=/run/job={job}",
        *(f"--kopt={option}" for option in options),
    ]
    qemu = ["-no-reboot", *settings.arch.qemu_options]
    if settings.arch.foreign:
        command.append(f"--root={roots.for_guest(settings)}")
        command += [f"--rodir={path}={path}" for path in (REPO, settings.cache)]
    if settings.share:
        command.append(f"--rwdir=/run/share={job}/share")
    if settings.icount or not settings.kvm:
        command.append("--disable-kvm")
    if settings.icount:
        qemu += ["-icount", "shift=0,sleep=off"]
    if settings.command:
        command.append(f"--script-sh={shlex.quote(str(GUEST_INIT))}")
        for option in ("backend=pipe", f"path={job}/console", "mux=on"):
            qemu += ["-set", f"chardev.console.{option}"]
    else:
        command.append(f"--shell={GUEST_INIT}")
    return [*command, "--qemu-opts", *qemu]


def _pump(pipe: BufferedReader, sink: BinaryIO) -> None:
    while chunk := pipe.read1():
        try:
            sink.write(chunk)
            sink.flush()
        except BrokenPipeError:
            pass  # The reader left; the guest must still be able to finish.


def _ask_for_stacks(job: Path) -> None:
    """Through the serial line, which needs neither user space nor the root to work."""
    # Also for reading, so that this cannot block if QEMU has just ended.
    with (job / "console.in").open("r+b", buffering=0) as console:
        for key in SYSRQ_KEYS:
            console.write(SERIAL_BREAK + key.encode())
            time.sleep(1)


def _run_command(command: list[str], job: Path, timeout: int, stdout: BinaryIO) -> bool:
    """Returns whether the guest ended in time."""
    # QEMU reopens its output, which would truncate a file: give it pipes.
    with subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        process_group=0,
    ) as guest:
        pumps = [
            threading.Thread(target=_pump, args=ends)
            for ends in ((guest.stdout, stdout), (guest.stderr, sys.stderr.buffer))
        ]
        for pump in pumps:
            pump.start()
        try:
            guest.wait(timeout)
            return True
        except subprocess.TimeoutExpired:
            _ask_for_stacks(job)
            return False
        finally:
            if guest.returncode is None:
                os.killpg(guest.pid, signal.SIGKILL)
            for pump in pumps:
                pump.join()


def _run_shell(command: list[str], timeout: int) -> bool:
    if not sys.stdin.isatty():
        raise Failure("a shell needs a terminal. Give a command with CMD='...'.")
    limited = ["timeout", "--foreground", str(timeout), *command]
    return subprocess.run(limited, check=False).returncode != HUNG


def _read(path: Path) -> str:
    return path.read_text(errors="replace") if path.is_file() else ""


def _stage(job: Path) -> str:
    if (job / "status").exists():
        return " as it powered off"
    return "" if (job / "started").exists() else " before the command started"


def _verdict(job: Path, in_time: bool, timeout: int) -> int:
    status, warnings = _read(job / "status").strip(), _read(job / "warnings")
    if not in_time or not status:
        print("\n".join(_read(job / "console.out").splitlines()[-300:]), file=sys.stderr)
        if in_time:
            say("The guest panicked or stopped before the command ended")
            return CRASHED
        say(f"The guest hung{_stage(job)}: no end after {timeout} s (TIMEOUT= changes the limit)")
        return HUNG
    if warnings:
        print("\n".join(warnings.splitlines()[:300]), file=sys.stderr)
        say("The kernel logged a warning")
        return int(status) or WARNED
    return int(status)


def boot(settings: Settings, stdout: BinaryIO | None = None) -> int:
    """Runs `settings.command`, or a shell, in a guest. Returns its exit status."""
    need("virtme-run", f"qemu-system-{settings.arch.qemu}")
    if not settings.image.is_file():
        raise Failure(f"the {settings.kernel} kernel is not built, and BUILD= leaves it out")
    for_command = DEBUG_COMMAND_TIMEOUT if settings.kernel == "debug" else COMMAND_TIMEOUT
    timeout = settings.timeout or (for_command if settings.command else SHELL_TIMEOUT)
    how = "KVM" if settings.kvm and not settings.icount else "emulated"
    say(f"Booting the {settings.kernel} kernel ({settings.arch.name}, {how})")
    with tempfile.TemporaryDirectory(prefix="job") as directory:
        job = Path(directory)
        _prepare_job(settings, job)
        # A copy, since another run may rebuild the kernel while QEMU starts.
        command = _virtme(settings, job, Path(shutil.copy(settings.image, job / "kernel")))
        if settings.command:
            in_time = _run_command(command, job, timeout, stdout or sys.stdout.buffer)
        else:
            in_time = _run_shell(command, timeout)
        return _verdict(job, in_time, timeout)
