# SPDX-License-Identifier: GPL-2.0
"""`make deb`: Debian packages of the patched kernel, from the user's config plus ours."""

import gzip
import lzma
import os
import shutil
import zlib
from pathlib import Path

from . import kernel, overlay, settings
from .process import Failure, holds, locked, main, need, need_space, say
from .settings import ARCHES, REPO, Arch, Settings

SUFFIX = "-build-id"

# Each names a file in the distribution's own build tree, and has this default.
KEY_FILES = {
    "CONFIG_MODULE_SIG_KEY": '"certs/signing_key.pem"',
    "CONFIG_SYSTEM_TRUSTED_KEYS": '""',
    "CONFIG_SYSTEM_REVOCATION_KEYS": '""',
}
CONFIG_SIZE_MAX = 4 << 20
# /proc/config.gz, and the files of Debian's linux-config package.
DECOMPRESSORS = {b"\x1f\x8b": gzip.GzipFile, b"\xfd7": lzma.LZMAFile}


def read_config(path: Path) -> kernel.Config:
    try:
        with path.open("rb") as raw:
            opener = DECOMPRESSORS.get(raw.read(2), open)
        with opener(path, "rb") as file:
            content = file.read(CONFIG_SIZE_MAX + 1)
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise Failure(f"CONFIG cannot be read: {error}") from error
    if len(content) > CONFIG_SIZE_MAX:
        raise Failure(f"CONFIG is not a kernel config: it is over {CONFIG_SIZE_MAX >> 20} MiB")
    config = kernel.parse_config(content.decode("utf-8-sig", errors="replace"))
    if not config:
        raise Failure("CONFIG is not a kernel config: it has no CONFIG_ lines")
    return config


def check_arch(theirs: kernel.Config, arch: Arch) -> None:
    """Kconfig would quietly make a kernel for `arch` out of another architecture's config."""
    for other in ARCHES.values():
        if other != arch and theirs.get(f"CONFIG_{other.name.upper()}") == "y":
            raise Failure(f"CONFIG is for {other.name}: add ARCH={other.name}")


def adapt(theirs: kernel.Config) -> kernel.Config:
    """The changes that a distribution's config needs to build here, with Rust."""
    changes = {name: value for name, value in KEY_FILES.items() if theirs.get(name, value) != value}
    if theirs.get("CONFIG_MODVERSIONS") == "y" and theirs.get("CONFIG_GENDWARFKSYMS") != "y":
        changes |= {"CONFIG_GENKSYMS": "n", "CONFIG_GENDWARFKSYMS": "y"}
    # Unsigned modules would not load under lockdown, and nothing signs them later.
    if theirs.get("CONFIG_MODULE_SIG") == "y" and theirs.get("CONFIG_MODULE_SIG_ALL") != "y":
        changes["CONFIG_MODULE_SIG_ALL"] = "y"
    # So that the package replaces no kernel of the distribution's.
    version = theirs.get("CONFIG_LOCALVERSION", "").strip('"').removesuffix(SUFFIX)
    return changes | {"CONFIG_LOCALVERSION": f'"{version}{SUFFIX}"'}


def configure(chosen: Settings, theirs: kernel.Config, output: Path) -> None:
    changes, ours = adapt(theirs), kernel.fragments(["build_id"])
    say("Added to your config:\n" + kernel.format_config(ours | changes).rstrip())
    config = kernel.format_config(theirs | changes | ours)
    if not holds(stamp := output / "config.stamp", config):
        stamp.unlink(missing_ok=True)
        kernel.configure(chosen, chosen.patched, output, ours, base=theirs | changes)
        stamp.write_text(config)


def build(chosen: Settings, theirs: kernel.Config) -> list[Path]:
    """Returns the package of the kernel, then that of its headers if it has modules."""
    need("dpkg-buildpackage", "dh")
    check_arch(theirs, chosen.arch)
    # dpkg-buildpackage writes to the directory above.
    packages = chosen.build_dir("deb")
    output = packages / "linux"
    with locked(packages):
        overlay.update(chosen)
        output.mkdir(parents=True, exist_ok=True)
        need_space(output, 4)
        configure(chosen, theirs, output)
        for old in packages.glob("linux-*"):
            old.unlink()
        # Building the headers' programs for another architecture takes its gcc.
        skipped = ["nokerneldbg", *(["nokernelheaders"] if chosen.arch.foreign else [])]
        profiles = ",".join(f"pkg.linux-upstream.{name}" for name in skipped)
        options = [f"DPKG_FLAGS=--build-profiles={profiles} -d", "KDEB_CHANGELOG_DIST=unstable"]
        what = "Building the kernel and its packages"
        kernel.make(chosen, what, chosen.patched, output, "bindeb-pkg", *options, log="deb")
        return [*packages.glob("linux-image-*.deb"), *packages.glob("linux-headers-*.deb")]


def _run() -> int:
    # A kernel that people install is compiled exactly as kbuild would.
    chosen = settings.load({"PCH": "0", **os.environ})
    if not chosen.config:
        raise Failure("the running kernel has no config in /boot. Give one with CONFIG=file.")
    (REPO / "out").mkdir(exist_ok=True)
    packages = build(chosen, read_config(chosen.config))
    for package in packages:
        shutil.copy(package, REPO / "out")
        say(f"Wrote out/{package.name}")
    say(f"To install it: sudo apt install ./out/{packages[0].name}")
    return 0


if __name__ == "__main__":
    main(_run)
