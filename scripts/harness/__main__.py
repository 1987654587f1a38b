# SPDX-License-Identifier: GPL-2.0
"""`python3 -m harness build|vm`, with its settings in the environment."""

import argparse

from . import process, settings, vm


def _run() -> int:
    parser = argparse.ArgumentParser(prog="harness")
    parser.add_argument("action", choices=["build", "vm"])
    action = parser.parse_args().action
    chosen = settings.load()
    vm.build(chosen)
    return vm.boot(chosen) if action == "vm" else 0


process.main(_run)
