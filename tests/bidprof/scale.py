# SPDX-License-Identifier: GPL-2.0
"""The time and memory that `bidprof report` takes for large recordings."""

import random
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from harness import bidprof, process, settings
from recordings import SAMPLES, STACK, STRING, Recording, block, encode
from support import BIDPROF, build_id, output, segments
from timed_recordings import TASK, TimedRecording

FORMATS = ("top", "folded", "svg", "pprof", "otlp")
MILLION = 1_000_000
FRAMES = 20_000
DEPTH = 24
# Samples, and distinct stacks.
CASES = ((MILLION, 100_000), (10 * MILLION, 100_000), (MILLION, MILLION))
# Files, and the samples and distinct stacks of each.
MERGES = ((10, 10_000, 2000), (1000, 10_000, 2000), (1000, 100_000, 2000))


def generate(binary: Path, samples: int, stacks: int, path: Path) -> None:
    """Random walks over a call graph. Each sample is counted alone, as the worst case."""
    rng = random.Random(1)
    recording = Recording()
    [(offset, address, _)] = segments(binary)
    index = recording.binary(build_id(binary), segments(binary))
    functions = re.findall(r"^(\w+) (\w+) [tT] ", output("nm", "-S", binary), re.M)
    for start, size in rng.choices(functions, k=FRAMES):
        recording.frame(index, int(start, 16) - address + offset + rng.randint(0, int(size, 16)))
    encoded = [encode(frame) for frame in range(FRAMES)]
    callees = [rng.sample(range(FRAMES), 3) for _ in range(FRAMES)]
    for _ in range(stacks):
        frame = 0
        walk = [encoded[frame := callees[frame][it]] for it in rng.choices(range(3), k=DEPTH)]
        recording.data += block(STACK, encode(0, recording.thread) + b"".join(reversed(walk)))
    pairs = [encode(stack, 1) for stack in range(stacks)]
    each_once = b"".join(
        block(SAMPLES, b"".join(pairs[at : at + 250])) for at in range(0, stacks, 250)
    )
    recording.data += each_once * (samples // stacks)
    recording.save(str(path))


def rotate(folder: Path, files: int, samples: int, stacks: int) -> None:
    """Files as `record --rotate` leaves them: new processes in each, and the same stacks."""
    rng = random.Random(1)
    walks = [rng.choices(range(FRAMES // 10), k=DEPTH) for _ in range(stacks)]
    recording = TimedRecording()
    for number in range(FRAMES // 10):
        recording.named(f"function_{number}")
    thread = recording.add(STRING, "thread")
    for walk in walks:
        recording.add(STACK, 0, thread, 0, 0, *walk)
    tables = bytes(recording.data)
    # Each sample has a stack, a task and a step of 1 ms.
    taken = (encode(2 * (it % stacks) + 1, it % 8, 2000) for it in range(samples))
    timed = block(SAMPLES, b"".join(taken))
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for file in range(files):
        tasks = (block(TASK, encode(8 * file + it, 8 * file + it, 0)) for it in range(8))
        recording.data = bytearray(tables + b"".join(tasks) + timed)
        recording.save(str(folder / f"{file:04}.bid"))


def measure(directory: str, samples: int, *arguments: str | Path) -> list[str]:
    """One cell for each format."""
    cells, times = [], Path(directory, "times")
    for name in FORMATS:
        report = [BIDPROF, "report", *arguments, "-f", name, "-o/dev/null"]
        summary = output(Path(directory, "timed"), times, *report, stderr=subprocess.STDOUT)
        if f" {samples} samples" not in summary:
            raise process.Failure(f"the report is wrong: {summary}")
        _, cpu, kibibytes = times.read_text().split()[-3:]
        cells.append(f"{int(cpu) / 1e6:.1f} s, {int(kibibytes) * 1024 / 1e6:.0f} MB")
    return cells


def row(*cells: str | int) -> None:
    print(
        "|", " | ".join(it if isinstance(it, str) else f"{it:,}" for it in cells), "|", flush=True
    )


def main() -> int:
    chosen = settings.load()
    bidprof.build(chosen)
    bidprof.build_demo(chosen)
    binary = chosen.guest_dir / "bin/demo-gofmt"
    row("recordings", "samples", "distinct stacks", *FORMATS)
    print("|" + "--:|" * (3 + len(FORMATS)))
    with tempfile.TemporaryDirectory() as directory:
        output("gcc", Path(__file__).parent / "bench/timed.c", "-o", Path(directory, "timed"))
        file, folder = Path(directory, "large.bid"), Path(directory, "rotated")
        for samples, stacks in CASES:
            generate(binary, samples, stacks, file)
            row(1, samples, stacks, *measure(directory, samples, file, "-s", binary.parent))
        for files, samples, stacks in MERGES:
            rotate(folder, files, samples, stacks)
            row(files, files * samples, stacks, *measure(directory, files * samples, folder))
    return 0


if __name__ == "__main__":
    process.main(main)
