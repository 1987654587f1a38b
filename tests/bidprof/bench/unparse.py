# SPDX-License-Identifier: GPL-2.0
"""A workload with deep stacks, through many functions. It is used as examples/shop.py is."""

import ast
import sys
import time


def main() -> None:
    with open(ast.__file__) as file:
        tree = ast.parse(file.read())
    print("ready", flush=True)
    start = time.monotonic()
    for _ in range(int(sys.argv[1])):
        ast.unparse(tree)
    print(time.monotonic() - start)


main()
