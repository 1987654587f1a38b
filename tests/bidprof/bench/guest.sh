#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Usage: guest.sh ROUNDS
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
	PATH=/usr/bin HOME=/tmp/home "$(command -v chroot)" /tmp/root bash /guest.sh "$@"
	exec cp -r /tmp/root/results /share
fi

rounds=$1
tools=(bare perf bidprof)

# run TOOL OUT HZ COMMAND
run() {
	local work=(timed "$2.work" bash -c "$4")
	# The kernel frees a profiler's memory after its exit, at the next run's cost.
	sleep 1
	case $1 in
	bare) timed "$2.all" "${work[@]}" ;;
	perf)
		timed "$2.all" perf record -q -g -F "$3" -o "$2.data" -- "${work[@]}"
		perf script -G -F ip,sym -i "$2.data" >"$2.leaves"
		;;
	bidprof)
		timed "$2.all" bidprof record -q -F "$3" -o "$2.data" -- "${work[@]}"
		bidprof report -f folded "$2.data" >"$2.folded" 2>/dev/null
		;;
	esac
}

# measure NAME HZ COMMAND
measure() {
	local out=/results/$1 round turn tool
	rm -rf "$HOME"
	mkdir "$HOME"
	bash -c "$3"

	# Round 0 fills each tool's store. The tools take turns at going first.
	for ((round = 0; round <= rounds; round++)); do
		for turn in 0 1 2; do
			tool=${tools[(round + turn) % 3]}
			run "$tool" "$out.$tool.$round" "$2" "$3"
		done
	done

	timed "$out.perf.report" perf report --stdio -i "$out.perf.1.data" >/dev/null
	timed "$out.bidprof.report" bidprof report "$out.bidprof.1.data" &>/dev/null
}

cd /tmp
# The first BPF program after boot makes the kernel parse its BTF.
bidprof record -q -o warm -- spin 1 rounds

gofmt='GOGC=off GOMAXPROCS=1 demo-gofmt -l /demo'
measure gofmt 999 "$gofmt"
measure fast 20000 "$gofmt /demo /demo"
measure short 999 'for ((i = 0; i < 200; i++)); do spin 4 rounds; done'
measure deleted 999 'cp /usr/bin/spin doomed; ./doomed 600 rounds; rm doomed'
