#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Usage: guest.sh BENCHMARK [ARG]...
#
# The guest's half of the Python file with that name. bench_guest.py has put all
# programs in /share/root, and reads /share/results.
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

gofmt='GOGC=off GOMAXPROCS=1 demo-gofmt -l /demo'
python='python3 -IS -c'
declare -A workloads=(
	[gofmt]=$gofmt
	[fast]=$gofmt
	[short]='for ((i = 0; i < 100; i++)); do spin 4 rounds; done'
	[deleted]='cp /usr/bin/spin doomed; ./doomed 300 rounds; rm doomed'
	[python]="$python 'for _ in range(12): repr(sorted({str(i): [i] for i in range(8000)}.items()))'"
	[xz]='xz -c -T1 /sample >/dev/null'
	[short_lived]='for ((i = 0; i < 60; i++)); do ls -lR /usr/lib/python3* >/dev/null; done'
	[recursion]="$python 'f = lambda n: max(map(f, [n - 1])) if n else sum(range(30000))
for _ in range(150): f(16)'"
)

empty_stores() {
	rm -rf "$HOME"
	mkdir "$HOME"
}

# The kernel frees a profiler's memory after its exit, at the next run's cost.
settle() { sleep 1; }

# by_frame_pointers TOOL OUT HZ COMMAND
by_frame_pointers() {
	local work=(timed "$2.work" bash -c "$4")
	settle
	case $1 in
	bare) timed "$2.all" "${work[@]}" ;;
	perf)
		timed "$2.all" perf record -q -g -F "$3" -o "$2.data" -- "${work[@]}"
		perf script -G -F ip,sym -i "$2.data" >"$2.leaves"
		;;
	bidprof)
		timed "$2.all" bidprof record -q --frame-pointers -F "$3" -o "$2.data" -- "${work[@]}"
		bidprof report -f folded "$2.data" >"$2.folded" 2>/dev/null
		;;
	esac
}

# versus_perf ROUNDS WORKLOAD...
versus_perf() {
	local tools=(bare perf bidprof) name hertz round turn tool
	for name in "${@:2}"; do
		[[ $name == fast ]] && hertz=20000 || hertz=999
		empty_stores
		bash -c "${workloads[$name]}"
		# Round 0 fills each tool's store. The tools take turns at going first.
		for ((round = 0; round <= $1; round++)); do
			for turn in 0 1 2; do
				tool=${tools[(round + turn) % 3]}
				by_frame_pointers "$tool" "/results/$name.$tool.$round" $hertz "${workloads[$name]}"
			done
		done
	done
}

# versus_dwarf WORKLOAD...
versus_dwarf() {
	local name out work store
	for name; do
		out=/results/$name work=(bash -c "${workloads[$name]}")
		empty_stores
		timed "$out.bare" "${work[@]}"
		settle
		timed "$out.perf.record" perf record -q --call-graph dwarf -F 999 -o "$out.perf" -- "${work[@]}"
		timed "$out.perf.report" perf report --stdio --no-inline -g folded -i "$out.perf" >/dev/null
		for store in empty filled; do
			settle
			timed "$out.$store.record" bidprof record -q -o "$out.$store" -- "${work[@]}"
			timed "$out.$store.report" bidprof report -f folded "$out.$store" &>/dev/null
		done
	done
}

cd /tmp
# The first BPF program after boot makes the kernel parse its BTF.
bidprof record -q -o warm -- spin 1 rounds
"$@"
