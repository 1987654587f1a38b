# SPDX-License-Identifier: GPL-2.0
"""Shows from its undefined symbols that the build ID crate cannot reach a panic.

A panic is a call into `core`, so an object that panics must name a Rust function that it does
not define. Rather than list the functions that panic, this lists the few that are known not to.
"""

import re
import subprocess
from pathlib import Path

ALLOWED = re.compile(
    # Printing a name and a number, when `stats` is read. No lookup calls these.
    r"<(str|usize) as kernel::fmt::Display>::fmt"
    # Lock classes, which are data.
    r"|<kernel::.*>::new::.*::CLASS"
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
