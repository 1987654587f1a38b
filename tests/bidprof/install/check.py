# SPDX-License-Identifier: GPL-2.0
"""Installs bidprof both ways, and has a guest without the checkout use each. Prints TAP."""

import dataclasses
import shutil
import subprocess
import tempfile
from pathlib import Path

from harness import bidprof, process, settings, vm

HERE = Path(__file__).parent


def main() -> int:
    chosen = settings.load()
    vm.build(chosen)
    with tempfile.TemporaryDirectory() as directory:
        share = Path(directory)
        build_deb = ["python3", str(bidprof.SOURCE / "packaging/build_deb.py")]
        package = subprocess.check_output(build_deb, text=True).strip()
        shutil.copy(settings.REPO / package, share / "bidprof.deb")

        # This installs the last commit, not the work tree.
        install = ["cargo", "install", "--locked", f"--root={share}/cargo"]
        with process.locked(chosen.build_dir("bidprof")):
            process.run(
                "Installing with cargo",
                [*install, f"--git={settings.REPO.as_uri()}", "bidprof"],
                chosen.log("bidprof-install"),
                cwd=share,
                env=bidprof.cargo_environment(chosen),
            )

        spin = HERE.parent / "programs/spin.c"
        subprocess.run(["gcc", "-fno-omit-frame-pointer", spin, "-o", share / "spin"], check=True)
        shutil.copy(HERE / "guest.sh", share)
        command = "unshare --mount bash guest.sh"
        return vm.boot(dataclasses.replace(chosen, command=command, share=share, icount=True))


if __name__ == "__main__":
    process.main(main)
