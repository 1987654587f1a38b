# SPDX-License-Identifier: GPL-2.0
"""Each protocol holds in every interleaving, and fails with any one step removed."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

HERE = Path(__file__).parent
STUCK = "invalid end state"

# What going without each step leads to.
FAULTS = {
    "cache": {
        "SET_BIT": "stale",
        "TICKET_BEFORE_WRITECOUNT": "stale|left_behind",
        "TICKET_BEFORE_SYSCTL": "left_behind",
        "CHECK_SYSCTL": "left_behind",
        "FILLER_BARRIER": "stale",
        "CHECK_WRITECOUNT": "stale",
        "FILLER_ACQUIRE": "stale",
        "CHECK_TICKET": "stale|left_behind",
        "FILLER_HOLDS_INODE": "stale",
        "WRITER_BARRIER": "stale",
        "WRITER_BUMPS": "stale",
        "WRITER_REMOVES": "stale",
        "WRITER_RELEASE": "stale",
        "BIT_IS_STICKY": "stale",
        "DESTROY_REMOVES": "stale",
        "SYSCTL_FLAG_FIRST": "left_behind",
        "SYSCTL_BUMPS": "left_behind",
        "SYSCTL_EMPTIES": "left_behind",
    },
    "vma_lock": {
        "CHECK_SLOT": f"{STUCK}|leak",
        "SLOT_PER_LEVEL": "crowded_out",
        "REFUSE_DETACHED": "wrong_frame",
        "REFUSE_EXCLUDED": "wrong_frame",
        "GET_ACQUIRE": "wrong_frame",
        "CHECK_MM": "wrong_frame",
        "CHECK_WRITE_LOCK": "wrong_frame",
        "CHECK_RANGE": "wrong_frame",
        "PUT_RELEASE": "wrong_frame",
        "PUT_IS_CMPXCHG": STUCK,
        "DEFER_WAKING_PUT": "unsafe_wake",
        "MMGRAB": "use_after_free",
        "QUEUE_WORK": f"{STUCK}|leak",
        "WORK_WAKES": STUCK,
        "MMDROP": "leak",
        "EMPTY_BEFORE_FREE": f"{STUCK}|leak",
        "FREE_SLOT": "leak",
        "DEFER_UNLOCK": "unsafe_wake",
        "WORK_UNLOCKS": f"{STUCK}|leak",
        "CHECK_VACANCY": f"{STUCK}|leak",
    },
    "vma_cache": {
        "CHECK_SERIAL": "old_mapping",
        "CHECK_SEQUENCE": "old_mapping",
        "REFUSE_ODD": "old_mapping",
        "EXPIRE": "old_mapping",
        "CHECK_GENERATION": "old_content",
        "SEQUENCE_FIRST": "old_mapping",
        "GENERATION_FIRST": "old_content",
        "FORGET_PARSED": "old_content",
        "MEMORY_PER_LEVEL": "old_mapping|old_content",
        "WRITER_RAISES": "old_content",
        "RAISE_AFTER_REMOVAL": "old_content",
        "RAISE_WITHOUT_ENTRY": "old_content",
        "CHECK_DIVERGED": "old_content",
        "FAILURE_RAISES": "old_content",
        "DIVERGED_FIRST": "old_content",
    },
}


def steps(model):
    found = re.findall(r"^#define STEP_(\w+)\s+(\d+)", (HERE / f"{model}.pml").read_text(), re.M)
    return dict(found)


@pytest.fixture(scope="module")
def verify(tmp_path_factory):
    """Compiles each model once; the step to remove is chosen at run time."""
    directories = {model: tmp_path_factory.mktemp(model) for model in FAULTS}
    for model, directory in directories.items():
        for name in (f"{model}.pml", "removal.h"):
            shutil.copy(HERE / name, directory)
        subprocess.run(["spin", "-a", f"{model}.pml"], cwd=directory, check=True)
        # Partial order reduction is unsound with `provided`.
        flags = ["-O1", "-w", "-DSAFETY", "-DNOREDUCE"]
        subprocess.run(["cc", *flags, "-o", "pan", "pan.c"], cwd=directory, check=True)

    def run(model, removed):
        return subprocess.run(
            ["./pan", "-n", "-w22"],
            cwd=directories[model],
            env={"REMOVED": removed},
            capture_output=True,
            text=True,
            check=False,
        ).stdout

    return run


@pytest.mark.parametrize("model", FAULTS)
def test_protocol_holds(verify, model):
    report = verify(model, "0")
    print(report)
    assert "errors: 0" in report
    assert not re.search("Search not completed|depth too small|out of memory", report)


@pytest.mark.parametrize("model", FAULTS)
def test_every_step_is_tried(model):
    numbers = steps(model)
    assert numbers.keys() == FAULTS[model].keys()
    assert len({"0", *numbers.values()}) == len(numbers) + 1


@pytest.mark.parametrize(("model", "step"), [(m, step) for m in FAULTS for step in FAULTS[m]])
def test_step_is_needed(verify, model, step):
    report = verify(model, steps(model)[step])
    assert re.search(rf"^pan:1: .*({FAULTS[model][step]})", report, re.M), report
