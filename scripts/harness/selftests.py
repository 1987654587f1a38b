# SPDX-License-Identifier: GPL-2.0
"""Building the kselftests with the kernel's own makefiles, and installing them for the guest."""

from . import kernel, overlay, roots
from .process import holds, locked, run
from .settings import Settings


def _cross_compiler(settings: Settings) -> list[str]:
    if not settings.arch.foreign:
        return []
    target = f"--target={settings.arch.qemu}-linux-gnu --sysroot={roots.for_guest(settings)}"
    return [f"CC=clang {target} -fuse-ld=lld -Wno-unused-command-line-argument"]


def build(settings: Settings) -> None:
    output = settings.build_dir("selftests")
    with locked(output):
        files = overlay.update(settings)
        inputs = overlay.digest({name: files[name] for name in files if name.startswith("tools/")})
        stamp = output / "inputs.stamp"
        if holds(stamp, inputs):
            return
        stamp.unlink(missing_ok=True)
        log = settings.log("selftests")
        if not (output / "headers.stamp").is_file():
            make = kernel.kbuild(settings, settings.patched, output)
            run("Installing the kernel's headers", [*make, "headers"], log)
            (output / "headers.stamp").touch()
        run(
            "Building the selftests",
            [
                *kernel.kbuild(settings, settings.patched / "tools/testing/selftests", output),
                *_cross_compiler(settings),
                "TARGETS=build_id",
                "FORCE_TARGETS=1",
                f"INSTALL_PATH={settings.guest_dir}/kselftest",
                "install",
            ],
            log,
        )
        stamp.write_text(inputs)
