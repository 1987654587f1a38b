# SPDX-License-Identifier: GPL-2.0
"""Recordings and a store that the first release wrote, against its own reports of them."""

from pathlib import Path

import pytest
from support import folded

FILES = Path(__file__).parent / "version1"


@pytest.mark.parametrize("name", ["sampled", "probed", "cut"])
def test_every_stack_keeps_its_names_and_its_count(name):
    lines = (line.rsplit(" ", 1) for line in (FILES / f"{name}.folded").read_text().splitlines())
    expected = {stack: int(count) for stack, count in lines}
    stacks, summary = folded(FILES / f"{name}.bid", "--store", FILES / "store")
    assert stacks == expected and any(";light;spin" in stack for stack in stacks)
    assert ("cut off" in summary) == (name == "cut")
