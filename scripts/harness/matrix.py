# SPDX-License-Identifier: GPL-2.0
"""`make test-patches` and `make test-configs`: each builds many small kernels, and boots none."""

import argparse
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from . import kernel, overlay, patches, selftests, settings, source
from .process import Failure, holds, locked, main, run
from .selftests import SELFTESTS
from .settings import Settings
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

# kallsyms leaves out a symbol whose name is this long.
KSYM_NAME_LEN = 512


@dataclass(frozen=True)
class Case:
    name: str
    # How many patches are applied.
    count: int
    config: kernel.Config
    builds_selftests: bool = False


def _whole_config() -> kernel.Config:
    return kernel.fragments(["small", "build_id"])


def _awaiting_x86(later: list[patches.Patch]) -> set[str]:
    """The options that x86 cannot have until a patch of `later` opts in to them."""
    diffs = "".join(patch.edits.get("arch/x86/Kconfig", "") for patch in later)
    return {f"CONFIG_{name}" for name in re.findall(r"^\+\tselect HAVE_(\w+)", diffs, re.MULTILINE)}


def after_patch(series: list[patches.Patch], count: int) -> Case:
    later = patches.options(series[count:]) | _awaiting_x86(series[count:])
    config = {name: value for name, value in _whole_config().items() if name not in later}
    return Case(str(count), count, config)


def each_patch(series: list[patches.Patch]) -> Iterator[Case]:
    for count, patch in enumerate(series, start=1):
        has_makefile = any(f"{SELFTESTS}/Makefile" in each.adds for each in series[:count])
        changes_tests = any(name.startswith(f"{SELFTESTS}/") for name in patch.paths)
        yield replace(after_patch(series, count), builds_selftests=has_makefile and changes_tests)


def each_variant(series: list[patches.Patch]) -> Iterator[Case]:
    for name, options in VARIANTS.items():
        off = {f"CONFIG_{option}": "n" for option in options.split()}
        yield Case(name, len(series), _whole_config() | off)


def _check_symbols(chosen: Settings, vmlinux: Path) -> None:
    """The small kernel is optimized for size, so it keeps generic Rust functions out of line."""
    names = run("Listing its symbols", ["llvm-nm", "-j", vmlinux], chosen.log("symbols")).split()
    if too_long := [name for name in names if len(name) >= KSYM_NAME_LEN]:
        raise Failure("too long for kallsyms:\n" + "\n".join(too_long))


def build(chosen: Settings, case: Case) -> tuple[Path, Path]:
    """Returns the tree and the build directory. They serve every case, so each is incremental."""
    tree, output = chosen.pristine.with_name("partial"), chosen.build_dir("small")
    if not tree.is_dir():
        overlay.link_tree(chosen, tree)
    files = overlay.contents(chosen.pristine, count=case.count)
    overlay.lay(files, chosen.pristine, tree)
    output.mkdir(exist_ok=True)
    stamp, config = output / "config.stamp", kernel.format_config(case.config)
    if not holds(stamp, config):
        stamp.unlink(missing_ok=True)
        kernel.configure(chosen, tree, output, case.config)
        stamp.write_text(config)
    modular = [name[:-1] + "o" for name in files if re.fullmatch(r"fs/\w+/\w+\.c", name)]
    # Many patches change only tests or documentation.
    clean, inputs = output / "clean.stamp", config + overlay.digest(files, kernel.NOT_COMPILED)
    log = ""
    if not holds(clean, inputs):
        clean.unlink(missing_ok=True)
        log = kernel.make(chosen, f"Building {case.name}", tree, output, "vmlinux", *modular)
        _check_symbols(chosen, output / "vmlinux")
    if case.builds_selftests:
        log += selftests.make(chosen, "And its selftests", tree, chosen.build_dir("small-tests"))
    if warnings := re.findall(r"^.*\bwarning\b.*$", log, re.MULTILINE | re.IGNORECASE):
        raise Failure("\n".join(warnings))
    clean.write_text(inputs)
    return tree, output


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
    names = settings.only(re.sub(r"\b0+\B", "", arguments.only), cases) or list(cases)
    source.fetch(chosen)
    tally = Tally()
    with locked(chosen.build_dir("small")):
        for number, name in enumerate(names, start=1):
            try:
                build(chosen, cases[name])
                tally += Tally.report(True, number, f"{name} builds with no warning")
            except Failure as failure:
                tally += Tally.report(False, number, f"{name}: {failure}")
    return tally.finish()


if __name__ == "__main__":
    main(_run)
