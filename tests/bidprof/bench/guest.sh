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
python='PYTHONHASHSEED=0 python3 -S -c'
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

# versus_dwarf WORKLOAD-TIMES...
versus_dwarf() {
	local name out work store
	for name; do
		out=/results/$name work=(bash -c "for _ in {1..${name#*-}}; do ${workloads[${name%-*}]}; done")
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

# versus_py_spy ROUNDS SCRIPT-TIMES...
versus_py_spy() {
	local name out round work spy=(py-spy record -r 100 -f raw)
	echo 0 >/proc/sys/kernel/randomize_va_space
	export PYTHONHASHSEED=0
	for name in "${@:2}"; do
		out=/results/${name%-*} work=(python3 -S "/${name%-*}.py" "${name#*-}")
		for ((round = 0; round < $1; round++)); do
			settle
			"${work[@]}" >"$out.bare.$round"
			# py-spy fails when it finds that the script has exited, but has then done its work.
			"${spy[@]}" -o "$out.spy.folded" -- "${work[@]}" >"$out.spy.$round" || true
			"${spy[@]}" -n -o "$out.native.folded" -- "${work[@]}" >"$out.native.$round" || true
			bidprof record -q -F 100 -o script.bid -- "${work[@]}" >"$out.bidprof.$round"
		done
		bidprof report -f folded script.bid >"$out.bidprof.folded" 2>/dev/null
	done
}

# one_round OUT WORKLOAD...
one_round() {
	local name
	for name in "${@:2}"; do
		timed "$1.$name" bash -c "${workloads[$name]}"
	done
}

# always_on BARE_ROUNDS ROUNDS SECONDS_IN_A_FILE WORKLOAD...
always_on() {
	local name round recorder lines
	# With random addresses, python3's own time varies by more than bidprof takes.
	echo 0 >/proc/sys/kernel/randomize_va_space
	one_round warm "${@:4}"
	for ((round = 0; round < $1; round++)); do
		one_round /results/bare "${@:4}"
	done

	empty_stores
	bidprof record -q -a -F 99 --rotate "$3" --max-size 1G --max-store 2G -o /results/profiles &
	recorder=$!
	# Not counted: the start, and the filling of the store.
	one_round warm "${@:4}"
	one_round warm "${@:4}"
	settle
	cp /proc/$recorder/stat /results/stat.0
	for ((round = 1; round <= $2; round++)); do
		one_round /results/recorded "${@:4}"
		cp /proc/$recorder/stat "/results/stat.$round"
		printf '%s\n' "$(</proc/$recorder/status)" "$(</proc/$recorder/maps)" >"/results/memory.$round"
		for name in /proc/"$recorder"/fdinfo/*; do
			# It may have been closed meanwhile, and then `$(<file)` would end the shell.
			mapfile lines <"$name" || continue
			printf %s "${lines[@]}"
		done >>"/results/memory.$round" 2>/dev/null
	done
	kill $recorder
	wait $recorder
}

# machine_time OUT ROUNDS COMMAND...: the uptime and the idle time, which show a kworker's part too.
machine_time() {
	local before
	settle
	before=$(</proc/uptime)
	# A loop in bash would take longer to pass 500 arguments than `head` takes to read their files.
	RUNS=$2 timed "$1.timed" "${@:3}" >"$1.out" 2>"$1.log"
	settle
	echo "$2 $before $(</proc/uptime)" >"$1"
}

# thread_stacks COUNT-ROUNDS...
thread_stacks() {
	local name out count rounds
	for name; do
		count=${name%-*} rounds=${name#*-} out=/results/${name%-*}
		threads idle $((count - 1)) >"$count.ready" &
		until [[ -s $count.ready ]]; do settle; done
		machine_time "$out.proc" "$rounds" cat "/proc/$!"/task/*/user_stack
		machine_time "$out.head" "$rounds" head -q -n 999 "/proc/$!"/task/*/user_stack
		empty_stores
		machine_time "$out.first" 1 bidprof stacks -p $!
		machine_time "$out.named" "$rounds" bidprof stacks -p $!
		machine_time "$out.kept" "$rounds" bidprof stacks -p $! -o kept.bid
		if ((count <= 500)); then
			machine_time "$out.eu_unnamed" 3 eu-stack -q -p $!
			machine_time "$out.eu_named" 1 eu-stack -p $!
		fi
		kill $!
		wait $! || true
	done
}

# rings DEPTH...
rings() {
	local depth object
	for depth; do
		for object in rings ring_buffer; do
			ring_cost "/$object.o" "$depth" >"/results/$object.$depth"
		done
	done
}

cd /tmp
# The first BPF program after boot makes the kernel parse its BTF. It also makes
# each exec read unwind tables ahead, which always_on must count as bidprof's cost.
[[ $1 == always_on ]] || bidprof record -q -o warm -- spin 1 rounds
"$@"
