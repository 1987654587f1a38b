# SPDX-License-Identifier: GPL-2.0
"""The unpatched kernel tree: Debian's package, kernel.org's tarball, or a copy of KSRC."""

import re
import shutil
from pathlib import Path

from .process import Failure, locked, need_space, run, say
from .settings import Settings

RELEASE = "7.3"
# The point release that the series is made for. The documented results are from it.
BASE = 11
VERSION = f"{RELEASE}.{BASE}"
TARBALL_URL = f"https://cdn.kernel.org/pub/linux/kernel/v7.x/linux-{VERSION}.tar.xz"

# Build products in the user's tree, which would make kbuild refuse a separate output directory.
NOT_SOURCE = (
    "/.git /.config* /include/config /include/generated /arch/*/include/generated "
    "/vmlinux* /System.map /Module.symvers /.tmp_* *.o *.a *.ko *.cmd *.rmeta *.rlib"
).split()


def _download(settings: Settings, into: Path) -> Path:
    log = settings.log("source")
    package = f"linux-source-{RELEASE}"
    # A later point release can conflict with the series.
    download = f"apt-get download '{package}={VERSION}-*'"
    extract = f"dpkg-deb --extract {package}_*.deb ."
    script = f"{download} || {{ apt-get update && {download}; }} && {extract}"
    try:
        run(f"Fetching Debian's {package}", ["sh", "-c", script], log, cwd=into)
        return into / f"usr/src/{package}.tar.xz"
    except Failure:
        say("Debian's package is not to be had here")
    tarball = into / "linux.tar.xz"
    try:
        run(f"Fetching {TARBALL_URL}", ["curl", "-fsSL", "-o", tarball, TARBALL_URL], log)
    except Failure as failure:
        raise Failure(f"cannot fetch Linux {VERSION}. Give a tree with KSRC=dir.") from failure
    return tarball


def _unpack(settings: Settings) -> None:
    need_space(settings.cache, 3)
    scratch = settings.work / "unpacking"
    shutil.rmtree(scratch, ignore_errors=True)
    tree = scratch / "tree"
    tree.mkdir(parents=True)
    tarball = _download(settings, scratch)
    unpack: list[str | Path] = ["tar", "-x", "--no-same-owner", "--strip-components=1"]
    run("Unpacking the kernel", [*unpack, "-f", tarball], settings.log("source"), cwd=tree)
    if settings.pristine.is_dir():
        _copy(settings, tree, "Updating the kernel")
    else:
        tree.rename(settings.pristine)
        _outdate_builds(settings)
    shutil.rmtree(scratch)


def _version(tree: Path) -> str | None:
    makefile = tree / "Makefile"
    text = makefile.read_text(errors="replace") if makefile.is_file() else ""
    found = re.search(r"^VERSION = (\d+)\nPATCHLEVEL = (\d+)\nSUBLEVEL = (\d+)$", text, re.M)
    return ".".join(found.groups()) if found else None


def _check_version(ksrc: Path) -> None:
    if not (version := _version(ksrc)):
        raise Failure("KSRC is not the top of a Linux source tree")
    if version != VERSION:
        say(f"KSRC is Linux {version}; the patches are for {VERSION}")


def _unfinished_marker(settings: Settings) -> Path:
    """Exists from before the copy first changes until what was built from it has been outdated."""
    return settings.pristine.with_suffix(".unfinished")


def _outdate_builds(settings: Settings) -> None:
    """Nothing built from a former copy can be taken as up to date."""
    for tree in settings.pristine.parent.iterdir():
        if tree.is_dir() and tree != settings.pristine:
            shutil.rmtree(tree)
    for stamp in settings.work.glob("build/*/*.stamp"):
        stamp.unlink()
    _unfinished_marker(settings).unlink(missing_ok=True)


def _rsync_command(settings: Settings, origin: Path) -> list[str]:
    excludes = [f"--exclude={pattern}" for pattern in NOT_SOURCE]
    # By content, and with new timestamps: make would overlook a file replaced by an older one.
    options = ["-rlp", "--checksum", "--delete", "--out-format=%n", *excludes]
    return ["rsync", *options, f"{origin}/", str(settings.pristine)]


def _differs_from_copy(settings: Settings, origin: Path) -> bool:
    dry_run = [*_rsync_command(settings, origin), "--dry-run"]
    return bool(run("Looking for changes in the kernel", dry_run, settings.log("source")))


def _copy(settings: Settings, origin: Path, what: str) -> None:
    need_space(settings.cache, 3)
    _unfinished_marker(settings).touch()
    run(what, _rsync_command(settings, origin), settings.log("source"))
    _outdate_builds(settings)


def fetch(settings: Settings) -> None:
    with locked(settings.pristine):
        is_unfinished = _unfinished_marker(settings).exists()
        if settings.ksrc:
            _check_version(settings.ksrc)
            if is_unfinished or _differs_from_copy(settings, settings.ksrc):
                _copy(settings, settings.ksrc, "Copying KSRC")
        elif is_unfinished or _version(settings.pristine) != VERSION:
            _unpack(settings)
