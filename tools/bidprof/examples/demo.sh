#!/bin/sh
# SPDX-License-Identifier: GPL-2.0
#
# Usage: demo.sh [OUT.svg]
#
# Profiles gofmt, deletes it, and only then draws its flame graph. Runs in the
# guest; `make bidprof-demo` builds demo-gofmt and boots one.
set -eu

graph=$(realpath "${1:-/share/flame.svg}")
program=$(command -v demo-gofmt) || {
	echo "error: demo-gofmt is not built; run this through \`make bidprof-demo\`" >&2
	exit 1
}
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
cd "$work"
cp "$program" gofmt
cp -r "${program%/bin/*}/demo" src

run() {
	echo "\$ $*"
	"$@"
}

run bidprof record -o gofmt.bid -- ./gofmt -l src src src src
run rm gofmt
run bidprof report gofmt.bid --format svg -o "$graph"
echo "\$ bidprof report gofmt.bid | head"
bidprof report gofmt.bid 2>/dev/null | head
