# SPDX-License-Identifier: GPL-2.0
"""The kernel manual's example is the program that kfunc_test loads."""

import re
import textwrap
from pathlib import Path

REPO = Path(__file__).parents[2]


def test_container_example_is_the_tested_one():
    manual = (REPO / "Documentation/bpf/build_id/kfunc.rst").read_text()
    program = (REPO / "tools/testing/selftests/build_id/progs/container.bpf.c").read_text()
    blocks = re.findall(r"^\.\. code-block:: c\n((?:\n|\t.*\n)+)", manual, re.M)
    examples = [textwrap.dedent(block).strip() for block in blocks if "task_vma" in block]
    assert examples == [program[program.index("int bpf_file_build_id(") :].strip()]
