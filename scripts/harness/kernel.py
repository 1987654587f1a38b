# SPDX-License-Identifier: GPL-2.0
"""Configuring and building one kernel."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from . import overlay, patches, pch, source
from .process import Failure, holds, locked, need, need_space, run, write_if_changed
from .settings import KERNELS, REPO, Settings

# Option -> value, "n" for one that is not set.
Config = dict[str, str]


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


def make(
    settings: Settings, what: str, tree: Path, output: Path, *arguments: str, log: str = ""
) -> str:
    """Runs kbuild for targets that compile the kernel. Returns the output."""
    command = [*kbuild(settings, tree, output), *arguments]
    if settings.pch:
        command.append(f"CC=python3 -IS {pch.__file__} clang")
    ours = [*patches.new_files(), *(name for patch in patches.load() for name in patch.edits)]
    environment = os.environ | {"PLAIN_FILES": " ".join(name for name in ours if name[-2:] == ".c")}
    headers = output / pch.DIRECTORY
    headers.mkdir(exist_ok=True)
    for stale in (*headers.glob("*.pch"), *headers.glob("*.uses")):
        stale.unlink()
    return run(what, command, settings.log(log or output.name), env=environment)


def tiny_config(settings: Settings) -> Config:
    # Made apart, or the passing tiny config would make every object look out of date.
    source.fetch(settings)
    tiny = settings.build_dir("tinyconfig")
    with locked(tiny):
        if not (tiny / "done").is_file():
            command = [*kbuild(settings, settings.pristine, tiny), "tinyconfig"]
            run("Making a minimal config", command, settings.log("tinyconfig"))
            (tiny / "done").touch()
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
    run("Configuring", [*command, "olddefconfig"], log)
    got = parse_config(dot_config.read_text())
    lost = {name: value for name, value in wanted.items() if got.get(name, "n") != value}
    if lost:
        raise Failure(
            "these options have unmet dependencies (BTF with Rust needs pahole 1.26 or later):\n"
            + format_config(lost)
        )


def build(settings: Settings) -> None:
    output = settings.build_dir(settings.kernel)
    wanted = fragments(["base", settings.arch.name, *KERNELS[settings.kernel]])
    config = format_config(wanted)
    with locked(output):
        if settings.kernel == "stock":
            source.fetch(settings)
            inputs = config
        else:
            inputs = config + overlay.digest(overlay.update(settings), ("Documentation/", "tools/"))
        inputs_stamp, config_stamp = output / "inputs.stamp", output / "config.stamp"
        if holds(inputs_stamp, inputs) and settings.image.is_file():
            return
        output.mkdir(exist_ok=True)
        inputs_stamp.unlink(missing_ok=True)
        first = not settings.image.is_file()
        need_space(output, 4 if first else 1)
        if not holds(config_stamp, config):
            config_stamp.unlink(missing_ok=True)
            configure(settings, settings.source, output, wanted)
            config_stamp.write_text(config)
        image = Path(settings.arch.image)
        what = f"Building the {settings.kernel} kernel"
        what += " (some 2,500 steps the first time)" if first else ""
        targets = ("olddefconfig", image.name)
        make(settings, what, settings.source, output, *targets, log=settings.kernel)
        write_if_changed(settings.image, (output / image).read_bytes())
        inputs_stamp.write_text(inputs)
