#!/bin/sh
# SPDX-License-Identifier: GPL-2.0
#
# Usage: demo.sh [OUT.svg]
#
# Profiles a script in a copy of Debian's python3, which is stripped and has no frame
# pointers. It deletes both, and only then draws the flame graph. `make bidprof-demo` runs this
# in a guest.
set -eu

graph=$(realpath "${1:-/share/flame.svg}")
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
cp /usr/bin/python3 "$(dirname "$0")/shop.py" "$work"
cd "$work"

run() {
	echo "\$ $*"
	"$@"
}

run bidprof record -o shop.bid -F 299 -d 15 -- ./python3 -IS shop.py
run rm python3 shop.py
run bidprof report shop.bid -o "$graph"
echo "\$ bidprof report shop.bid | head"
bidprof report shop.bid 2>/dev/null | head
run bidprof report shop.bid --lines apply_coupon 2>/dev/null
