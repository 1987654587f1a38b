# SPDX-License-Identifier: GPL-2.0
"""`python3 -m harness build|vm|demo`, with its settings in the environment."""

import argparse
import dataclasses
import shlex

from . import bidprof, kernel, process, selftests, settings, vm


def _demo(chosen: settings.Settings) -> int:
    """Builds no more than it runs: no module and no test."""
    if "kernel" in chosen.parts:
        kernel.build(chosen, with_modules=False)
    if "bidprof" in chosen.parts:
        bidprof.build(chosen)
        bidprof.build_deadlock(chosen)
    demo = chosen.kselftest_dir / "build_id/demo"
    if "selftests" in chosen.parts:
        demo = selftests.build_demo(chosen)
    examples = '"$REPO"/tools/bidprof/examples'
    command = f"{shlex.quote(str(demo))} && {examples}/demo.sh && {examples}/deadlock.sh"
    return vm.boot(dataclasses.replace(chosen, command=command))


def _run() -> int:
    parser = argparse.ArgumentParser(prog="harness")
    parser.add_argument("action", choices=["build", "vm", "demo"])
    action = parser.parse_args().action
    chosen = settings.load()
    if action == "demo":
        return _demo(chosen)
    vm.build(chosen)
    return vm.boot(chosen) if action == "vm" else 0


process.main(_run)
