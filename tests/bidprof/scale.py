# SPDX-License-Identifier: GPL-2.0
"""The time and memory that `bidprof report` takes for large recordings."""

import random
import re
import subprocess
import tempfile
from pathlib import Path

from harness import bidprof, process, settings
from recordings import SAMPLES, STACK, Recording, block, encode
from support import BIDPROF, build_id, output, segments

FORMATS = ("top", "folded", "svg", "pprof")
MILLION = 1_000_000
FRAMES = 20_000
DEPTH = 24
# Samples, and distinct stacks.
CASES = ((MILLION, 100_000), (10 * MILLION, 100_000), (MILLION, MILLION))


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


def main() -> int:
    chosen = settings.load()
    bidprof.build(chosen)
    bidprof.build_demo(chosen)
    binary = chosen.guest_dir / "bin/demo-gofmt"
    print("| samples | distinct stacks |", " | ".join(FORMATS), "|")
    print("|--:|--:|" + "--:|" * len(FORMATS))
    with tempfile.TemporaryDirectory() as directory:
        timed, times, file = (Path(directory, name) for name in ("timed", "times", "large.bid"))
        output("gcc", Path(__file__).parent / "bench/timed.c", "-o", timed)
        for samples, stacks in CASES:
            generate(binary, samples, stacks, file)
            cells = [f"{samples:,}", f"{stacks:,}"]
            for name in FORMATS:
                report = [BIDPROF, "report", file, "-s", binary.parent, "-f", name, "-o/dev/null"]
                summary = output(timed, times, *report, stderr=subprocess.STDOUT)
                if f" {samples} samples" not in summary:
                    raise process.Failure(f"the report is wrong: {summary}")
                _, cpu, kibibytes = times.read_text().split()[-3:]
                cells.append(f"{int(cpu) / 1e6:.1f} s, {int(kibibytes) * 1024 / 1e6:.0f} MB")
            print("|", " | ".join(cells), "|", flush=True)
    return 0


if __name__ == "__main__":
    process.main(main)
