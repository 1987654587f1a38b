# SPDX-License-Identifier: GPL-2.0
"""`make compat`: upstream's tests and real clients, on stock and on KERNEL side by side."""

import dataclasses
import io
import re
import shlex
from dataclasses import dataclass

from . import kernel, roots, selftests, settings, upstream, vm
from .process import Failure, main, say
from .settings import Settings
from .tally import Tally


@dataclass(frozen=True)
class Outcome:
    # OK, FAIL or SKIP, as test_progs has it.
    status: str
    reason: str = ""


MISSING = Outcome("FAIL", "did not run")


def parse(output: str) -> dict[str, Outcome]:
    """Reads `#N name:STATUS` lines. A test with subtests is judged by those alone."""
    outcomes, reason = {}, ""
    for line in output.splitlines():
        if skipped := re.search(r"^\w+:SKIP:(.+)", line):
            reason = skipped[1]
        elif result := re.match(r"#[\d/]+\s+(\S+):(OK|FAIL|SKIP)\b", line):
            outcomes[result[1]] = Outcome(result[2], reason if result[2] == "SKIP" else "")
            reason = ""
    parents = {name.partition("/")[0] for name in outcomes if "/" in name}
    return {name: outcome for name, outcome in outcomes.items() if name not in parents}


def judge(stock: Outcome, ours: Outcome) -> Tally:
    if ours.status == "OK":
        return Tally(passed=1)
    # What fails on both is no regression, but no evidence either, and must be looked into.
    return Tally(skipped=1) if stock.status == ours.status == "SKIP" else Tally(failed=1)


def _outcomes(chosen: Settings, command: str) -> dict[str, Outcome]:
    if "kernel" in chosen.parts:
        kernel.build(chosen)
    output, log = io.BytesIO(), chosen.log(f"compat-{chosen.kernel}")
    status = vm.boot(dataclasses.replace(chosen, command=command), output)
    log.write_bytes(output.getvalue())
    say(f"The guest's output is in {log}")
    clean = Outcome("FAIL", f"status {status}") if status else Outcome("OK")
    return parse(output.getvalue().decode(errors="replace")) | {"clean-kernel-log": clean}


def _run() -> int:
    chosen = settings.load()
    if chosen.arch.foreign or chosen.kernel == "stock":
        raise Failure("compat sets an x86_64 kernel beside stock: leave out ARCH= and KERNEL=stock")
    if "selftests" in chosen.parts:
        selftests.build(chosen)
    paths = upstream.build(chosen), roots.unpack(chosen, "bpftrace", roots.TESTING, "amd64")
    command = f'"$REPO"/tests/compat/guest.sh {shlex.join(map(str, paths))}'
    stock = _outcomes(dataclasses.replace(chosen, kernel="stock"), command)
    ours = _outcomes(chosen, command)
    for name in upstream.BPF_TESTS:
        if not any(known.partition("/")[0] == name for known in ours):
            ours[name] = MISSING
    total = Tally()
    print(f"{'test':42}{'stock':7}{chosen.kernel:7}")
    for name in stock | ours:
        theirs, mine = stock.get(name, MISSING), ours.get(name, MISSING)
        print(f"{name:42}{theirs.status:7}{mine.status:7}{mine.reason or theirs.reason}".rstrip())
        total += judge(theirs, mine)
    return total.finish()


if __name__ == "__main__":
    main(_run)
