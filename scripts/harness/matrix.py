# SPDX-License-Identifier: GPL-2.0
"""`make test-patches` and `make test-configs`: each builds many small kernels, and boots none."""

import argparse
import re
from collections.abc import Iterator
from dataclasses import dataclass

from . import kernel, overlay, patches, settings, source
from .process import Failure, locked, main
from .settings import REPO, Settings
from .tally import Tally

# The options that each variant turns off. x86 has PER_VMA_LOCK exactly when it has SMP.
VARIANTS = {
    "no-unwinder": "UNWIND_USER_EH_FRAME",
    "no-cache": "INODE_BUILD_ID UNWIND_USER_EH_FRAME",
    "c-lookup": "BUILD_ID_RUST INODE_BUILD_ID UNWIND_USER_EH_FRAME",
    "no-rust": "RUST BUILD_ID_RUST INODE_BUILD_ID UNWIND_USER_EH_FRAME",
    "no-bpf": "BPF_SYSCALL",
    "one-cpu": "SMP PER_VMA_LOCK",
}


@dataclass(frozen=True)
class Case:
    name: str
    series: list[patches.Patch]
    config: kernel.Config


def _whole_config() -> kernel.Config:
    return kernel.fragments(["small", "build_id"])


def _options(series: list[patches.Patch]) -> set[str]:
    """Those that `series` introduces."""
    added = (name for patch in series for name in patch.adds if name.endswith("Kconfig"))
    texts = [*(patch.diff for patch in series), *((REPO / name).read_text() for name in added)]
    names = re.findall(r"^\+?config (\w+)", "".join(texts), re.MULTILINE)
    return {f"CONFIG_{name}" for name in names}


def each_patch(series: list[patches.Patch]) -> Iterator[Case]:
    for count, patch in enumerate(series, start=1):
        later = _options(series[count:])
        config = {name: value for name, value in _whole_config().items() if name not in later}
        yield Case(patch.name.partition("-")[0], series[:count], config)


def each_variant(series: list[patches.Patch]) -> Iterator[Case]:
    for name, options in VARIANTS.items():
        off = {f"CONFIG_{option}": "n" for option in options.split()}
        yield Case(name, series, _whole_config() | off)


def _build(chosen: Settings, case: Case) -> None:
    """One tree and one build directory serve every case, so that each is incremental."""
    tree, output = chosen.pristine.with_name("partial"), chosen.build_dir("small")
    if not tree.is_dir():
        overlay.link_tree(chosen, tree)
    files = overlay.contents(chosen.pristine, series=case.series)
    overlay.lay(files, chosen.pristine, tree)
    output.mkdir(exist_ok=True)
    kernel.configure(chosen, tree, output, case.config)
    modular = [name[:-1] + "o" for name in files if re.fullmatch(r"fs/\w+/\w+\.c", name)]
    log = kernel.make(chosen, f"Building {case.name}", tree, output, "vmlinux", *modular)
    if warnings := re.findall(r"^.*\bwarning\b.*$", log, re.MULTILINE | re.IGNORECASE):
        raise Failure("\n".join(warnings))


def _run() -> int:
    kinds = {"patches": each_patch, "configs": each_variant}
    parser = argparse.ArgumentParser(prog="harness.matrix")
    parser.add_argument("kind", choices=kinds)
    parser.add_argument("--only", default="")
    arguments = parser.parse_args()
    chosen = settings.load()
    if chosen.arch.foreign:
        raise Failure(f"ARCH={chosen.arch.name}: these builds are for x86_64 alone")
    cases = {case.name: case for case in kinds[arguments.kind](patches.load())}
    names = settings.only(arguments.only, cases) or list(cases)
    source.fetch(chosen)
    tally = Tally()
    with locked(chosen.build_dir("small")):
        for number, name in enumerate(names, start=1):
            try:
                _build(chosen, cases[name])
                tally += Tally.report(True, number, f"{name} builds with no warning")
            except Failure as failure:
                tally += Tally.report(False, number, f"{name}: {failure}")
    return tally.finish()


if __name__ == "__main__":
    main(_run)
