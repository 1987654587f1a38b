# SPDX-License-Identifier: GPL-2.0
"""Building the kselftests with the kernel's own makefiles, and installing them for the guest."""

from pathlib import Path

from . import kernel, overlay, roots
from .process import holds, locked, run
from .settings import Settings

SELFTESTS = Path("tools/testing/selftests/build_id")


def _cross_compiler(settings: Settings) -> list[str]:
    if not settings.arch.foreign:
        return []
    target = f"--target={settings.arch.qemu}-linux-gnu --sysroot={roots.for_guest(settings)}"
    return [f"CC=clang {target} -fuse-ld=lld -Wno-unused-command-line-argument"]


def _install_headers(settings: Settings, tree: Path, output: Path) -> None:
    if not (output / "headers.stamp").is_file():
        command = [*kernel.kbuild(settings, tree, output), "headers"]
        run("Installing the kernel's headers", command, settings.log("selftests"))
        (output / "headers.stamp").touch()


def make(settings: Settings, what: str, tree: Path, output: Path, *arguments: str) -> str:
    """Runs the selftests' makefile, for ours alone. Returns the output."""
    _install_headers(settings, tree, output)
    command = kernel.kbuild(settings, tree / SELFTESTS.parent, output)
    options = [*_cross_compiler(settings), "TARGETS=build_id", "FORCE_TARGETS=1"]
    return run(what, [*command, *options, *arguments], settings.log("selftests"))


def _output(settings: Settings) -> Path:
    return settings.build_dir(settings.for_part("selftests"))


def build(settings: Settings) -> None:
    output = _output(settings)
    with locked(output):
        files = overlay.update(settings)
        inputs = overlay.digest({name: files[name] for name in files if name.startswith("tools/")})
        stamp = output / "inputs.stamp"
        if holds(stamp, inputs):
            return
        stamp.unlink(missing_ok=True)
        install = [f"INSTALL_PATH={settings.kselftest_dir}", "install"]
        make(settings, "Building the selftests", settings.patched, output, *install)
        stamp.write_text(inputs)


def build_demo(settings: Settings) -> Path:
    """Builds the selftests' `demo` and the one program that it samples. Returns its path."""
    output = _output(settings)
    demo = output / "kselftest/build_id/demo"
    with locked(output):
        overlay.update(settings)
        _install_headers(settings, settings.patched, output)
        demo.parent.mkdir(parents=True, exist_ok=True)
        command = kernel.kbuild(settings, settings.patched / SELFTESTS, output)
        options = [f"OUTPUT={demo.parent}", f"KHDR_INCLUDES=-isystem {output}/usr/include"]
        run("Building the demo", [*command, *options, demo], settings.log("selftests"))
    return demo
