# SPDX-License-Identifier: GPL-2.0
"""Judges folded stacks by the calls that a program is known to make."""

import itertools
import re
from collections import Counter, namedtuple

GAP = "[gap]"
Shares = namedtuple("Shares", "samples whole gap false")


def is_false(frames, chain):
    def place(name):
        patterns = ((index, it) for index, it in enumerate(chain) if it is not ...)
        return next((index for index, it in patterns if re.fullmatch(it, name)), None)

    for caller, callee in itertools.pairwise(frames):
        if GAP in (caller, callee):
            continue
        outer, inner = place(caller), place(callee)
        if outer is not None and chain[outer + 1] is not ... and inner != outer + 1:
            return True
        if inner is not None and chain[inner - 1] is not ... and outer != inner - 1:
            return True
    known = [index for index, it in enumerate(chain) if it is not ...]
    return GAP not in frames and [it for it in map(place, frames) if it is not None] != known


def judge(stacks, chain, among="^measured;"):
    """Percentages. `chain` has a pattern for each function, the outermost first, and `...` for
    any others. A stack is false if it shows a call that was not made, or lacks one with no gap."""
    kinds = Counter()
    for stack, count in stacks.items():
        if re.search(among, stack):
            frames = stack.split(";")[1:]
            kind = "gap" if GAP in frames else "whole"
            kinds["false" if is_false(frames, [..., *chain, ...]) else kind] += count
    total = kinds.total()
    assert total >= 20, stacks
    return Shares(total, *(100 * kinds[kind] / total for kind in Shares._fields[1:]))
