# SPDX-License-Identifier: GPL-2.0
"""Shows from its undefined symbols that the build ID crate cannot reach a panic.

A panic is a call into `core`, so an object that panics must name a Rust function that it does
not define. Rather than list the functions that panic, this lists the few that are known not to.
"""

import re
import subprocess
from pathlib import Path

ALLOWED = re.compile(
    # The files in debugfs: making them, printing names and numbers, and reading a switch. No lookup
    # calls these.
    r"<kernel::debugfs::ScopedDir>::new|<kernel::debugfs::entry::Entry as .*::Drop>::drop"
    r"|<(str|usize) as core::fmt::Display>::fmt|core::fmt::write|<core::fmt::Formatter>::write_str"
    r"|<kernel::uaccess::UserSliceReader>::read_slice"
    # Only calls `__wake_up()`.
    r"|<kernel::sync::condvar::CondVar>::notify"
    # Lock classes, which are data.
    r"|<kernel::.*>::.*::CLASS"
)


def suspects(crate: Path) -> list[str]:
    """The Rust functions, and C's ways to a BUG(), that `crate` calls and that are not allowed."""
    command: list[str | Path] = ["llvm-nm", "--undefined-only", "--demangle", "-j", crate]
    names = subprocess.check_output(command, text=True).splitlines()
    return [
        name
        for name in names
        if ("::" in name or re.search("^_R|panic|BUG|rust_begin_unwind|build_error", name))
        and not ALLOWED.fullmatch(name)
    ]
