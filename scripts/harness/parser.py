# SPDX-License-Identifier: GPL-2.0
"""`python3 -m harness.parser SUBCOMMAND [ARG]...`: cargo, for the parser's tests on the host."""

import os
import sys

from .settings import REPO, load

if __name__ == "__main__":
    subcommand, *arguments = sys.argv[1:]
    os.environ["CARGO_TARGET_DIR"] = str(load().cache / "build/parser")
    manifest = f"--manifest-path={REPO}/tests/parser/Cargo.toml"
    os.execvp("cargo", ["cargo", subcommand, "--locked", manifest, *arguments])
