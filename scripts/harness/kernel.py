# SPDX-License-Identifier: GPL-2.0
"""Configuring and building one kernel."""

import os
import re
import shutil
from collections.abc import Iterable
from pathlib import Path

from . import overlay, patches, pch, source
from .process import Failure, Progress, holds, locked, need, need_space, run, write_if_changed
from .settings import KERNELS, REPO, Settings

# Option -> value, "n" for one that is not set.
Config = dict[str, str]

# Roughly how many objects a kernel with and without its modules has, for showing progress.
OBJECTS = {True: 1850, False: 1550}
# The part of a build's time that comes after the last object.
LINK_SHARE = 0.05

# The folders that have no effect on the kernel's image.
NOT_COMPILED = ("Documentation/", "tools/")


def parse_config(text: str) -> Config:
    options = re.findall(r"^(?:(CONFIG_\w+)=(.*?)|# (CONFIG_\w+) is not set)\s*$", text, re.M)
    return {name or unset: value if name else "n" for name, value, unset in options}


def format_config(config: Config) -> str:
    return "".join(
        f"# {name} is not set\n" if value == "n" else f"{name}={value}\n"
        for name, value in config.items()
    )


def fragments(names: Iterable[str]) -> Config:
    """The named files of configs/; a later one overrides an earlier one."""
    return parse_config("".join((REPO / f"configs/{name}.config").read_text() for name in names))


def kbuild(settings: Settings, tree: Path, output: Path) -> list[str]:
    return [
        "make",
        f"-C{tree}",
        f"O={output}",
        "LLVM=1",
        f"ARCH={settings.arch.name}",
        f"-j{settings.jobs}",
    ]


def compiler(settings: Settings) -> list[str]:
    """Kconfig runs again if this differs from one command to the next."""
    return [f"CC=python3 -IS {pch.__file__} clang"] if settings.pch else []


def make(
    settings: Settings,
    what: str,
    tree: Path,
    output: Path,
    *arguments: str,
    log: str = "",
    progress: Progress | None = None,
) -> str:
    """Runs kbuild for targets that compile the kernel. Returns the output."""
    command = [*kbuild(settings, tree, output), *compiler(settings), *arguments]
    ours = [*patches.new_files(), *(name for patch in patches.load() for name in patch.edits)]
    environment = os.environ | {"PLAIN_FILES": " ".join(name for name in ours if name[-2:] == ".c")}
    headers = output / pch.DIRECTORY
    headers.mkdir(exist_ok=True)
    for stale in (*headers.glob("*.pch"), *headers.glob("*.uses")):
        stale.unlink()
    return run(what, command, settings.log(log or output.name), env=environment, progress=progress)


def tiny_config(settings: Settings) -> Config:
    # Made apart, or the passing tiny config would make every object look out of date.
    source.fetch(settings)
    tiny = settings.build_dir("tinyconfig")
    stamp = tiny / "done.stamp"
    with locked(tiny):
        if not stamp.is_file():
            command = [*kbuild(settings, settings.pristine, tiny), "tinyconfig"]
            run("Making a minimal config", command, settings.log("tinyconfig"))
            stamp.touch()
    return parse_config((tiny / ".config").read_text())


def configure(
    settings: Settings, tree: Path, output: Path, wanted: Config, base: Config | None = None
) -> None:
    """Writes `wanted` over `base` (or tinyconfig), and checks that every option took."""
    command = kbuild(settings, tree, output)
    log = settings.log(f"{output.name}-config")
    dot_config = output / ".config"
    need("clang", "ld.lld", "llvm-objcopy", "rustc", "bindgen", "flex", "bison", "bc")
    run("Checking the Rust toolchain", [*command, "rustavailable"], log)
    if base is None:
        base = tiny_config(settings)
    # Of two members of a choice, Kconfig takes the later.
    rest = {name: value for name, value in base.items() if name not in wanted}
    dot_config.write_text(format_config(rest | wanted))
    run("Configuring", [*command, *compiler(settings), "olddefconfig"], log)
    got = parse_config(dot_config.read_text())
    lost = {name: value for name, value in wanted.items() if got.get(name, "n") != value}
    if lost:
        raise Failure(
            "these options have unmet dependencies (BTF with Rust needs pahole 1.26 or later):\n"
            + format_config(lost)
        )


def wanted_config(settings: Settings) -> Config:
    names = ["base", settings.arch.name, *KERNELS[settings.kernel]]
    if settings.kernel == "stock" or not settings.last_part:
        is_default = settings.kernel in ("rust", "stock") and not settings.arch.foreign
        return fragments([*names, *(["quick"] if is_default else [])])
    names += ["partial", *([] if settings.arch.foreign else ["quick"])]
    wanted = fragments(names)
    later = patches.load()[len(patches.load(last_part=settings.last_part)) :]
    off = patches.options(later)
    if settings.last_part == 1:
        off |= {name for name in wanted if name.startswith("CONFIG_RUST")}
    return wanted | dict.fromkeys(sorted(off), "n")


def _progress(output: Path, with_modules: bool) -> Progress:
    """By the objects that exist, so that it is right for a build that was interrupted too."""

    def share() -> float:
        count = sum(name.endswith(".o") for _, _, names in os.walk(output) for name in names)
        return min(1, count / OBJECTS[with_modules]) * (1 - LINK_SHARE)

    return Progress(share)


def _install_modules(settings: Settings, output: Path) -> None:
    options = [f"INSTALL_MOD_PATH={settings.modules}", "INSTALL_MOD_STRIP=1", "modules_install"]
    make(settings, "Installing its modules", settings.source, output, *options, log="modules")


def build(settings: Settings, with_modules: bool = True) -> None:
    output = settings.kernel_dir
    wanted = wanted_config(settings)
    config = format_config(wanted)
    modular = with_modules and "m" in wanted.values()
    with locked(output):
        if settings.kernel == "stock":
            source.fetch(settings)
            inputs = config
        else:
            inputs = config + overlay.digest(overlay.update(settings), NOT_COMPILED)
        inputs_stamp, config_stamp = output / "inputs.stamp", output / "config.stamp"
        is_whole = settings.image.is_file() and (settings.modules.is_dir() or not modular)
        if holds(inputs_stamp, inputs) and is_whole:
            return
        output.mkdir(exist_ok=True)
        inputs_stamp.unlink(missing_ok=True)
        first = not settings.image.is_file()
        need_space(output, 4 if first else 1)
        image = Path(settings.arch.image)
        targets = [image.name, *(["modules"] if modular else [])]
        if holds(config_stamp, config):
            # The series may have gained an option.
            targets.insert(0, "olddefconfig")
        else:
            config_stamp.unlink(missing_ok=True)
            configure(settings, settings.source, output, wanted)
            config_stamp.write_text(config)
        what, log = f"Building the {settings.kernel} kernel", settings.for_part(settings.kernel)
        progress = _progress(output, with_modules) if first else None
        make(settings, what, settings.source, output, *targets, log=log, progress=progress)
        shutil.rmtree(settings.modules, ignore_errors=True)
        write_if_changed(settings.image, (output / image).read_bytes())
        if modular:
            _install_modules(settings, output)
        inputs_stamp.write_text(inputs)
