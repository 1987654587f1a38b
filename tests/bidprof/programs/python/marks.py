# SPDX-License-Identifier: GPL-2.0
"""Prints the interpreter's own view of its stack at each getppid(), which bidprof probes.

Usage: marks.py library|reuse|depth
"""

import json
import os
import signal
import sys


def view(frame):
    frames = []
    while frame:
        frames.append((frame.f_code.co_qualname, frame.f_code.co_filename, frame.f_lineno or 0))
        frame = frame.f_back
    return frames


def mark(*_):
    print(json.dumps(view(sys._getframe(1))), os.getppid() and "")


def use_library():
    import ast
    import asyncio
    import dataclasses
    import difflib
    import email
    import fractions
    import pydoc
    import re
    import textwrap
    import tokenize

    async def wrap(text):
        await asyncio.sleep(0)
        return textwrap.fill(text, 30)

    async def wrap_all(texts):
        return await asyncio.gather(*map(wrap, texts))

    with open(textwrap.__file__) as file:
        source = file.read()
        file.seek(0)
        list(tokenize.generate_tokens(file.readline))
    lines = ast.unparse(ast.parse(source)).splitlines()
    list(difflib.ndiff(source.splitlines()[100:160], lines[10:70]))
    pydoc.render_doc(fractions)
    re.compile(tokenize.PseudoToken + "x")
    email.message_from_string("To: a@b\n\n" + source).as_string()
    dataclasses.make_dataclass("Point", "xyz", order=True)(1, 2, 3)
    sum(fractions.Fraction(1, number) for number in range(1, 500))
    asyncio.run(wrap_all(source.split("\n\n")))


def library():
    """Imports and runs a part of the standard library, and marks it at arbitrary moments."""

    def on_timer(*_):
        mark()
        signal.setitimer(signal.ITIMER_REAL, 0.0005)

    signal.signal(signal.SIGALRM, on_timer)
    on_timer()
    use_library()
    signal.signal(signal.SIGALRM, signal.SIG_IGN)


def reuse():
    """Frees each function before the next. Two differ in one of name, file and line, or in none."""
    addresses = set()
    for number in range(400):
        name, folder, blanks = f"f{number // 2 % 50:02}", number // 100, "\n" * (number % 2)
        names = {"mark": mark}
        exec(compile(f"def {name}():\n{blanks} mark()", f"/{folder}/{'x' * 300}", "exec"), names)
        function = names.pop(name)
        function()
        addresses.add(id(function.__code__))
        del function
    assert len(addresses) < 40
    names = {"mark": mark}
    body = " x = 1\n" * 1500
    source = f"def größe():\n{body} 数()\ndef 数(): mark()\ngröße()"
    exec(compile(source, "🐍<b>\n.py", "exec"), names)


def depth():
    """256 different functions; 256 that are each called from C; and more than the limit."""
    calls = "".join(f"def f{it}(): f{it - 1}()\n" for it in range(1, 253))
    names = {"mark": mark}
    exec(f"def f0(): mark()\n{calls}", names)
    names["f252"]()

    def through_c(left):
        return max(map(through_c, [left - 1])) if left else mark()

    def recurse(left):
        return recurse(left - 1) if left else mark()

    through_c(252)
    recurse(900)


globals()[sys.argv[1]]()
