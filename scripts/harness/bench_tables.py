# SPDX-License-Identifier: GPL-2.0
"""Turns the figures of two kernels into captioned reST tables."""

import math
import textwrap
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

# Row -> column -> value
Figures = dict[str, dict[str, float]]


@dataclass(frozen=True)
class Comparison:
    old_name: str
    new_name: str
    old_figures: Figures
    new_figures: Figures
    unit: str

    @property
    def rows(self) -> list[str]:
        return list(self.new_figures)

    # A figure that a kernel lacks is NaN, and so is whatever is computed from it.
    def old(self, row: str, column: str) -> float:
        return self.old_figures.get(row, {}).get(column, math.nan)

    def new(self, row: str, column: str) -> float:
        return self.new_figures.get(row, {}).get(column, math.nan)


Report = Callable[[Comparison], list[str]]


def _cell(value: float, template: str = "{:,.0f}") -> str:
    return "n/a" if math.isnan(value) else template.format(value)


def _times(value: float, base: float) -> str:
    return _cell(value / base if base else math.nan, "{:,.1f}x")


def _percent(value: float) -> str:
    return _cell(value, "{:.1f}%")


def _change(value: float, base: float) -> str:
    return _cell(100 * (value / base - 1) if base else math.nan, "{:+.2f}%")


def table(caption: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    rule = "  ".join("=" * width for width in widths)
    head, *body = (
        "  ".join([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])])
        for line in lines
    )
    return "\n".join([textwrap.fill(caption, 80), "", rule, head, rule, *body, rule])


def share(c: Comparison) -> list[str]:
    header = ["scenario", "samples", c.old_name, c.new_name, "cache off"]
    rows = (
        [
            row,
            _cell(c.new(row, "samples")),
            _percent(c.old(row, "resolved")),
            _percent(c.new(row, "resolved")),
            _percent(c.new(row, "cache off")),
        ]
        for row in c.rows
    )
    return [table("Samples with all 8 frames resolved, on two CPUs:", header, rows)]


def _against(value: float, limit: float) -> str:
    """The share of its limit that a figure takes, and whether that is too much."""
    return _cell(100 * value / limit, "{:.0f}%") + (" MISSED" if value > limit else "")


def shapes(c: Comparison) -> list[str]:
    def cached(row: str) -> list[str]:
        walk, old = c.new(row, "walk"), c.old(row, "after mmap")
        repeated, changed = c.new(row, "repeated"), c.new(row, "after mmap")
        return [
            row,
            *map(_cell, (c.new(row, "frames"), walk, old, repeated)),
            _against(repeated, walk),
            _cell(changed),
            _against(changed, old / 3),
        ]

    def uncached(row: str) -> list[str]:
        cells = [row]
        for column in ("cache off", "remote", "memfd"):
            old, new = c.old(row, column), c.new(row, column)
            cells += [_cell(old), _cell(new), _against(new, old)]
        return cells

    old, share = c.old_name, f"of {c.old_name}"
    return [
        table(
            "One stack: the walk, and the lookup on top of it, with interrupts off and any "
            "deferred release included. A repeated stack should cost no more than its walk, and "
            f"one just after an mmap no more than a third of {old} ({c.unit}):",
            ["stack", "frames", "walk", old, "repeated", "of walk", "after mmap", f"{share}/3"],
            map(cached, c.rows),
        ),
        table(
            f"Where the cache does not apply, it should cost no more than {old} does on the same "
            f"files ({c.unit}):",
            ["stack", old, "cache off", share, old, "9p", share, old, "memfd", share],
            map(uncached, c.rows),
        ),
    ]


def cost(c: Comparison) -> list[str]:
    def one(caption: str, *columns: str) -> str:
        rows = (
            [row, _cell(c.old(row, columns[0])), *(_cell(c.new(row, name)) for name in columns)]
            for row in c.rows
            if columns[0] in c.new_figures[row]
        )
        return table(f"{caption} ({c.unit}):", ["stack", c.old_name, *columns], rows)

    return [
        one("The lookup among 10,000 mappings", "repeated", "after mmap", "cache off"),
        one("The lookup with ``vma_lock`` at 0, then the cache too", "mmap_lock", "both off"),
    ]


def _losses(c: Comparison, caption: str) -> list[str]:
    rows = (
        [
            row,
            name,
            _cell(get(row, "loss"), "{:.2f}%"),
            " to ".join(_cell(get(row, f"{q} quartile"), "{:.2f}%") for q in ("lower", "upper")),
            _cell(get(row, "sleeps"), "{:.1f}"),
            _percent(get(row, "resolved")),
        ]
        for row in c.rows
        for name, get in ((c.old_name, c.old), (c.new_name, c.new))
    )
    header = ["loop", "kernel", "loss", "quartiles", "sleeps per 1,000 samples", "resolved"]
    return [table(caption, header, rows)]


def writer(c: Comparison) -> list[str]:
    return _losses(
        c,
        "Throughput that a mapping thread loses to 4,000 lookups a second in another thread, on "
        f"another CPU. The median of 31 rounds, with lookups on and off in turn ({c.unit}):",
    )


def writer_sampled(c: Comparison) -> list[str]:
    return _losses(
        c,
        "Throughput that a mapping thread loses when it is itself sampled, once in 250,000 "
        f"instructions, between timer ticks ({c.unit}):",
    )


def worst(c: Comparison) -> list[str]:
    def one(column: str, caption: str) -> str:
        rows = (
            [
                row,
                _cell(c.old(row, column)),
                _times(c.old(row, column), c.old("ordinary", column)),
                _cell(c.new(row, column)),
                _times(c.new(row, column), c.new("ordinary", column)),
            ]
            for row in c.rows
            if column in c.new_figures[row]
        )
        header = ["file", c.old_name, "of ordinary", c.new_name, "of ordinary"]
        return table(f"{caption}, with the cache off ({c.unit}):", header, rows)

    return [
        one("file", "What a frame in one more file adds to a stack"),
        one("stack", "What 126 frames add, each in a mapping of its own of the file"),
    ]


def scale(c: Comparison) -> list[str]:
    def row(name: str, get: Callable[[str, str], float], size: str) -> list[str]:
        entries = get(size, "entries")
        return [
            name,
            *(_cell(value) for value in (entries, get(size, "mean"), get(size, "most"))),
            _change(get(size, "mean"), get("few", "mean")),
            _cell(get(size, "bytes") / entries),
            _cell(get(size, "bucket bytes")),
        ]

    header = ["kernel", "entries", "mean", "most", "change", "bytes per entry", "bucket bytes"]
    rows = [row(c.old_name, c.old, "few"), *(row(c.new_name, c.new, size) for size in c.rows)]
    return [table(f"The lookup of a one-frame stack, over 100 files ({c.unit}):", header, rows)]


def _side_by_side(c: Comparison, caption: str, subject: str, column: str) -> list[str]:
    pairs = ((row, c.old(row, column), c.new(row, column)) for row in c.rows)
    rows = ([row, _cell(old), _cell(new), _change(new, old)] for row, old, new in pairs)
    return [table(caption, [subject, c.old_name, c.new_name, "change"], rows)]


def overhead(c: Comparison) -> list[str]:
    caption = f"System calls on ext4, the lower quartile of 341 ({c.unit}):"
    return _side_by_side(c, caption, "operation", "cost")


def sizes(c: Comparison) -> list[str]:
    return _side_by_side(c, "Sizes in bytes, from each kernel's BTF:", "structure", "bytes")


def unwind(c: Comparison) -> list[str]:
    def rows(kind: str) -> list[tuple[str, str]]:
        return [(row.removeprefix(f"{kind}: "), row) for row in c.rows if row.startswith(kind)]

    def remembered(name: str, row: str) -> list[str]:
        return [name, _cell(c.new(row, "frame")), _against(c.new(row, "frame"), 150)]

    def real(name: str, row: str) -> list[str]:
        shares = (_percent(c.new(row, column)) for column in ("whole", "misses"))
        costs = (_cell(c.new(row, column)) for column in ("depth", "stack", "frame"))
        return [name, *shares, *costs, _against(c.new(row, "frame"), 500)]

    def crafted(name: str, row: str) -> list[str]:
        cost = c.new(row, "stack")
        return [name, _cell(c.new(row, "depth")), _cell(cost), _times(cost, ordinary)]

    def switched_off(name: str, row: str) -> list[str]:
        old, new = c.old(row, "stack"), c.new(row, "stack")
        return [name, _cell(old), _cell(new), _change(new, old)]

    def mapped(name: str, row: str) -> list[str]:
        return [name, *(_cell(c.new(row, column)) for column in ("off", "sysctl", "profiled"))]

    ordinary = c.new("real: python3", "stack")
    return [
        table(
            f"Unwinding a frame whose rule is remembered ({c.unit}):",
            ["frame with", "cost", "of 150"],
            (remembered(*row) for row in rows("remembered")),
        ),
        table(
            f"Unwinding a program's first 500 samples, at 1,000 a second ({c.unit}):",
            ["program", "whole", "misses", "frames", "a stack", "a frame", "of 500"],
            (real(*row) for row in rows("real")),
        ),
        table(
            f"Unwinding one stack through crafted tables ({c.unit}):",
            ["tables", "frames", "cost", "python3's stacks"],
            (crafted(*row) for row in rows("crafted")),
        ),
        table(
            f"bpf_get_stack() by frame pointers, with the sysctl at 0 ({c.unit}):",
            ["stack", c.old_name, c.new_name, "change"],
            (switched_off(*row) for row in rows("sysctl 0")),
        ),
        table(
            f"The caller's cost of an executable mmap() of python3 ({c.unit}):",
            ["file", "sysctl at 0", "at 1", "with a profiler"],
            (mapped(*row) for row in rows("mmap")),
        ),
        f"The stack of each of 500 sleeping threads costs {_cell(c.new('threads', 'stack'))}, "
        f"with {_cell(c.new('threads', 'depth'))} frames.",
        f"The unwinder has {_cell(c.new('memory', 'bytes'))} bytes for each CPU.",
    ]
