# SPDX-License-Identifier: GPL-2.0
"""`make test-deb`: packages a kernel, boots the image in the package, and runs the kselftests."""

import dataclasses
import shutil
import subprocess
import tempfile
from pathlib import Path

from harness import deb, kernel, process, selftests, settings, suites, tally

SELFTESTS_CONFIG = "tools/testing/selftests/build_id/config"


def check():
    chosen = settings.load()
    if chosen.config:
        theirs = deb.read_config(chosen.config)
        for needs in (settings.REPO / SELFTESTS_CONFIG, Path(__file__).with_name("guest.config")):
            theirs |= deb.read_config(needs)
    else:
        # A user's config has none of our options, and need not have Rust.
        theirs = kernel.tiny_config(chosen) | kernel.fragments(["base", chosen.arch.name])
        # kbuild cannot link the doc tests' tools for the headers' package with pch.py as its CC.
        del theirs["CONFIG_RUST"], theirs["CONFIG_RUST_KERNEL_DOCTESTS"]
    package, *_ = deb.build(chosen, theirs)
    selftests.build(chosen)
    with tempfile.TemporaryDirectory() as directory:
        share = Path(directory)
        shutil.copy(package, share / "kernel.deb")
        subprocess.run(["dpkg-deb", "--extract", package, share / "files"], check=True)
        (image,) = share.glob("files/boot/vmlinuz-*")
        run = dataclasses.replace(chosen, share=share, given_image=image)
        status, output = suites.in_guest(run, 'unshare --mount "$REPO"/tests/deb/guest.sh')
        installed = tally.count_tap(output.splitlines()).given(status)
        return (installed + suites.SUITES["kselftests"](run)).finish()


process.main(check)
