#!/bin/sh
# SPDX-License-Identifier: GPL-2.0
#
# Usage: demo.sh [OUT.svg]
#
# Profiles a copy of Debian's python3, which is stripped and has no frame pointers,
# deletes it, and only then draws its flame graph. `make bidprof-demo` runs this in a guest.
set -eu

graph=$(realpath "${1:-/share/flame.svg}")
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
cd "$work"
cp /usr/bin/python3 python3
cat >work.py <<'END'
import marshal, time

def tree(depth):
    return {str(i): tree(depth - 1) for i in range(3)} if depth else [1.5, "leaf"]

def size(node):
    return 1 + sum(map(size, node.values())) if isinstance(node, dict) else 1

data, end = tree(4), time.process_time() + 8
while time.process_time() < end:
    copy = marshal.loads(marshal.dumps(data))
    assert copy == data
    repr(sorted(copy.values(), key=size))
END

run() {
	echo "\$ $*"
	"$@"
}

run bidprof record -o python3.bid -F 299 -- ./python3 -IS work.py
run rm python3
run bidprof report python3.bid -o "$graph"
echo "\$ bidprof report python3.bid | head"
bidprof report python3.bid 2>/dev/null | head
