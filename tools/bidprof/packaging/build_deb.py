# SPDX-License-Identifier: GPL-2.0
"""Makes a Debian package of bidprof in out/, and prints its path."""

import gzip
import json
import os
import shutil
import subprocess
import tempfile
import tomllib
from pathlib import Path

from harness import bidprof, process, settings

COMPLETIONS = {
    "bash": "usr/share/bash-completion/completions/bidprof",
    "zsh": "usr/share/zsh/vendor-completions/_bidprof",
    "fish": "usr/share/fish/vendor_completions.d/bidprof.fish",
}
CONTROL = """\
Package: bidprof
Version: {version}
Architecture: {architecture}
Maintainer: {maintainer}
Installed-Size: {size}
Depends: {depends}
Recommends: curl, libdebuginfod1t64 | libdebuginfod1
Suggests: clang, libbpf-dev
Section: devel
Priority: optional
Description: profiler that records by build ID and symbolizes later
 bidprof records each frame as an ELF build ID and a file offset, so a profile
 stays readable after its binaries were deleted or replaced, and on another
 machine. It writes tables, folded stacks, flame graphs and pprof files.
"""


def output(*command: str | Path, cwd: Path = bidprof.SOURCE) -> bytes:
    return subprocess.check_output(command, cwd=cwd)


def notices() -> bytes:
    """bidprof's licence, and those of the crates that it is built from."""
    host = output("rustc", "--print=host-tuple").decode().strip()
    query = ("--locked", "--format-version=1", f"--filter-platform={host}")
    text = [b"bidprof is licensed under /usr/share/common-licenses/GPL-2.\n"]
    for crate in json.loads(output("cargo", "metadata", *query))["packages"]:
        if crate["source"]:
            text.append(f"== {crate['name']} {crate['version']}: {crate['license']}\n".encode())
            files = sorted(Path(crate["manifest_path"]).parent.glob("**/LICEN[CS]E*"))
            text += [it.read_bytes() for it in files if it.is_file() and "APACHE" not in it.name]
    return b"\n".join(text)


def lay_out(program: Path, root: Path) -> None:
    files = {path: output(program, "completions", shell) for shell, path in COMPLETIONS.items()}
    example = (bidprof.SOURCE / "examples/big_writes.bpf.c").read_bytes()
    unit = (bidprof.SOURCE / "packaging/bidprof.service").read_bytes()
    files |= {
        "usr/lib/systemd/system/bidprof.service": unit,
        "usr/include/bidprof.h": output(program, "header"),
        "usr/share/man/man1/bidprof.1.gz": gzip.compress(output(program, "man"), mtime=0),
        "usr/share/doc/bidprof/copyright": notices(),
        "usr/share/doc/bidprof/examples/big_writes.bpf.c": example,
    }
    for page in settings.REPO.glob("docs/bidprof*.md"):
        files[f"usr/share/doc/bidprof/{page.name}"] = page.read_bytes()
    for name, content in files.items():
        process.write_if_changed(root / name, content)
    process.write_if_changed(root / "usr/bin/bidprof", program.read_bytes(), 0o755)
    output("strip", root / "usr/bin/bidprof")


def library_dependencies(program: Path, scratch: Path) -> str:
    # dpkg-shlibdeps runs only in a source package.
    process.write_if_changed(scratch / "debian/control", b"")
    line = output("dpkg-shlibdeps", "-O", program, cwd=scratch).decode()
    return line.strip().removeprefix("shlibs:Depends=")


def build(chosen: settings.Settings, into: Path) -> Path:
    process.need("dpkg-deb", "dpkg-shlibdeps", "strip")
    bidprof.build(chosen)
    program = bidprof.program(chosen)
    manifest = tomllib.loads((bidprof.SOURCE / "Cargo.toml").read_text())
    version = manifest["workspace"]["package"]["version"]
    architecture = output("dpkg", "--print-architecture").decode().strip()
    package = into / f"bidprof_{version}_{architecture}.deb"
    os.umask(0o022)
    with tempfile.TemporaryDirectory() as directory:
        scratch = Path(directory)
        root = scratch / "root"
        lay_out(program, root)
        control = CONTROL.format(
            version=version,
            architecture=architecture,
            maintainer="Local build <root@localhost>",
            size=sum(it.stat().st_size for it in root.rglob("*")) // 1024,
            depends=library_dependencies(program, scratch),
        )
        process.write_if_changed(root / "DEBIAN/control", control.encode())
        output("dpkg-deb", "--root-owner-group", "--build", root, scratch / package.name)
        into.mkdir(parents=True, exist_ok=True)
        shutil.copy(scratch / package.name, package)
    return package


def main() -> int:
    print(build(settings.load(), settings.REPO / "out").relative_to(settings.REPO))
    return 0


if __name__ == "__main__":
    process.main(main)
