# SPDX-License-Identifier: GPL-2.0
"""Debian roots beside the toolchain's. They are only unpacked, so nothing in them runs here."""

import re
import shutil
import subprocess
from pathlib import Path

from .process import holds, locked, need, need_space, run
from .settings import REPO, Settings

STABLE, TESTING, UNSTABLE = "trixie", "forky", "sid"


def mirror() -> str:
    need("apt-get")
    query = ["apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian"]
    mirrors = subprocess.check_output(query, text=True).split()
    return mirrors[0] if mirrors else "http://deb.debian.org/debian"


def unpack(settings: Settings, name: str, suite: str, architecture: str) -> Path:
    """Returns a root with the packages in configs/roots/NAME.txt, and what they depend on."""
    root = settings.cache / "roots" / name
    listing = (REPO / f"configs/roots/{name}.txt").read_text()
    packages = ",".join(re.sub("#.*", "", listing).split())
    with locked(root):
        if not holds(root / "packages.stamp", packages):
            need_space(settings.cache, 2)
            shutil.rmtree(root, ignore_errors=True)
            mode = ["--variant=extract", "--mode=chrootless", "--skip=check/chrootless,check/qemu"]
            choice = [f"--architectures={architecture}", f"--include={packages}"]
            command: list[str | Path] = ["mmdebstrap", *mode, *choice, suite, root]
            # Testing's index expires after a week, and a mirror may be a snapshot that is older.
            # Its signature is still checked.
            age = "" if suite == STABLE else "[check-valid-until=no] "
            command.append(f"deb {age}{mirror()} {suite} main")
            run(f"Unpacking the {name} root", command, settings.log(f"root-{name}"))
            (root / "packages.stamp").write_text(packages)
    return root


def for_guest(settings: Settings) -> Path:
    """The root of a guest that cannot run the toolchain's programs."""
    root = unpack(settings, settings.arch.name, STABLE, settings.arch.debian)
    # The guest cannot write to its root, so its mount points must be there.
    for directory in (REPO, settings.cache, Path("/share")):
        (root / directory.relative_to("/")).mkdir(parents=True, exist_ok=True)
    # What the packages' own scripts, or an init system, would have set up.
    for name in ("passwd", "group"):
        shutil.copy(root / f"usr/share/base-passwd/{name}.master", root / f"etc/{name}")
    for name in ("fstab", "hosts", "shadow"):
        (root / f"etc/{name}").touch()
    for applet in ("poweroff", "ip", "awk"):
        if not (link := root / "usr/bin" / applet).is_symlink():
            link.symlink_to("busybox")
    return root
