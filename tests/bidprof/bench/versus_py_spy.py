# SPDX-License-Identifier: GPL-2.0
"""How much a Python script is slowed by bidprof and by py-spy, which it fetches from PyPI."""

import shutil
import subprocess
import sys
from pathlib import Path
from statistics import median

import bench_guest
from harness import bidprof, process, settings

PY_SPY = "py-spy==0.4.1"
ROUNDS = 3
SCRIPTS = {
    "shop": bidprof.SOURCE / "examples/shop.py",
    "unparse": bench_guest.HERE / "unparse.py",
}
TOOLS = {"bidprof": "bidprof", "spy": "py-spy", "native": "`py-spy --native`"}
LIST_MODULES = """
import runpy, sys
script, sys.argv[1:] = sys.argv[1], ["1"]
runpy.run_path(script)
for it in list(sys.modules.values()):
    print(getattr(it, "__file__", ""), getattr(it, "__cached__", ""), file=sys.stderr)
"""


def install_modules(script: Path, root: Path) -> None:
    command: list[str | Path] = ["/usr/bin/python3", "-IS", "-c", LIST_MODULES, script]
    listed = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    for module in filter(Path.is_file, map(Path, listed.split())):
        copy = root / module.relative_to("/")
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(module, copy)
        if module.suffix == ".so":
            bench_guest.install(module, root)


def prepare(_: settings.Settings, root: Path) -> None:
    target = root.parent / "py-spy"
    subprocess.run([sys.executable, "-m", "pip", "-q", "install", "-t", target, PY_SPY], check=True)
    bench_guest.install(target / "bin/py-spy", root)
    shutil.rmtree(target)
    bench_guest.install_python(root)
    for name, script in SCRIPTS.items():
        shutil.copy(script, root / f"{name}.py")
        install_modules(script, root)


def seconds(results: Path, name: str, tool: str) -> float:
    outputs = ((results / f"{name}.{tool}.{it}").read_text().split() for it in range(ROUNDS))
    return median(float(words[words.index("ready") + 1]) for words in outputs)


def row(results: Path, name: str, tool: str) -> list[str]:
    lines = (results / f"{name}.{tool}.folded").read_text().splitlines()
    stacks = [(line, int(line.rsplit(" ", 1)[1])) for line in lines if "main" in line]
    samples = sum(count for _, count in stacks)
    depth = sum(count * line.count(";") for line, count in stacks) / samples
    bare = seconds(results, name, "bare")
    title = f"{name}.py, {bare:.1f} s" if tool == "bidprof" else ""
    slowdown = 100 * (seconds(results, name, tool) / bare - 1)
    return [title, TOOLS[tool], str(samples), f"{depth:.0f}", f"{slowdown:.1f}%"]


def main() -> int:
    with bench_guest.results_of(f"versus_py_spy {ROUNDS} shop-100 unparse-20", prepare) as results:
        rows = [row(results, name, tool) for name in SCRIPTS for tool in TOOLS]
    bench_guest.print_table("script, tool, samples, frames shown, slowdown", rows, labels=2)
    return 0


if __name__ == "__main__":
    process.main(main)
