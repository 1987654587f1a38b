# SPDX-License-Identifier: GPL-2.0
"""Recordings and stores that earlier releases wrote, against their own reports of them."""

from pathlib import Path

import pytest
from support import folded

HERE = Path(__file__).parent
FILES = [
    *(f"version1/{name}" for name in ("sampled", "probed", "cut")),
    *(f"version2/{name}" for name in ("sampled", "walked", "probed", "waits", "cut", "packed")),
]


@pytest.mark.parametrize("name", FILES)
def test_every_stack_keeps_its_names_and_its_count(name):
    recording = HERE / f"{name}.bid"
    lines = (it.rsplit(" ", 1) for it in recording.with_suffix(".folded").read_text().splitlines())
    expected = {stack: int(count) for stack, count in lines}
    store = "absent" if recording.stem == "packed" else recording.with_name("store")
    stacks, summary = folded(recording, "--store", store)
    assert stacks == expected and any(";_start;" in stack for stack in stacks)
    assert ("cut off" in summary) == (recording.stem == "cut") and "damaged" not in summary
