#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Runs each workload bare, under perf and under bidprof. versus_perf.py has put
# all programs in /share/root, and reads /share/results.
set -eu

# From memory, or 9p would cost most for the tool that has most libraries.
if [[ ! -d /results ]]; then
	cp -a /share/root /tmp/root
	cp "$0" /tmp/root/guest.sh
	mkdir /tmp/root/{proc,sys,dev,tmp,results}
	for dir in proc sys dev; do
		mount --rbind "/$dir" "/tmp/root/$dir"
	done
	PATH=/usr/bin HOME=/tmp/home "$(command -v chroot)" /tmp/root bash /guest.sh
	exec cp -r /tmp/root/results /share
fi

# measure NAME HZ COMMAND
measure() {
	local out=/results/$1 hz=$2 work=(bash -c "$3") run
	rm -rf "$HOME"
	mkdir "$HOME"
	"${work[@]}"

	# The first run fills each tool's store, and the second finds it filled.
	for run in first second; do
		timed "$out.bare.$run" timed "$out.bare.$run-work" "${work[@]}"
		rm -f "$out".*.data
		timed "$out.perf.$run" perf record -q -g -F "$hz" -o "$out.perf.data" -- \
			timed "$out.perf.$run-work" "${work[@]}"
		timed "$out.bidprof.$run" bidprof record -q -F "$hz" -o "$out.bidprof.data" -- \
			timed "$out.bidprof.$run-work" "${work[@]}"
	done

	timed "$out.perf.report" perf report --stdio -i "$out.perf.data" >/dev/null
	perf script -G -F ip,sym -i "$out.perf.data" >"$out.perf.leaves"
	timed "$out.bidprof.report" bidprof report "$out.bidprof.data" &>/dev/null
	bidprof report -f folded "$out.bidprof.data" >"$out.bidprof.folded" 2>/dev/null
}

cd /tmp
# The first BPF program after boot makes the kernel parse its BTF.
bidprof record -q -o warm -- spin 1 rounds

gofmt='GOGC=off GOMAXPROCS=1 demo-gofmt -l /demo'
measure gofmt 999 "$gofmt"
measure fast 20000 "$gofmt /demo /demo"
measure short 999 'for ((i = 0; i < 200; i++)); do spin 4 rounds; done'
measure deleted 999 'cp /usr/bin/spin doomed; ./doomed 600 rounds; rm doomed'
