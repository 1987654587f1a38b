#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Usage: guest.sh UPSTREAM_SELFTESTS BPFTRACE_ROOT
#
# The guest's half of `make compat`. Every result is a line in test_progs's form.
# shellcheck disable=SC2317 # the functions are run through `report`
set -eu
exec 2>&1
upstream=$1 bpftrace_root=$2
unwind_switch=/proc/sys/kernel/unwind_user_eh_frame

# report NAME COMMAND...
report() {
	if "${@:2}"; then echo "#0 $1:OK"; else echo "#0 $1:FAIL"; fi
}

id_of() { readelf -n "$1" | sed -n 's/^ *Build ID: //p' | grep .; }

test_progs() { ./test_progs -v "$@" || true; }

bpf_selftests() {
	test_progs -d bpf_iter
	test_progs -a 'bpf_iter/task_stack,bpf_iter/task_sleepable' \
		-a 'bpf_iter/task_vma*,bpf_iter/vma_offset'
}

perf_ids_match() {
	local id path
	perf record -o perf.data -e cpu-clock --buildid-mmap --no-buildid-cache -g -- ./workload-shared 2 &&
		perf buildid-list -i perf.data | tee ids || return
	# The IDs must have come from the kernel's records, not from perf's own reading.
	perf script -i perf.data --show-mmap-events | grep -F "<$(id_of libworkload.so)>" &&
		grep -q /libworkload.so ids || return
	while read -r id path; do
		[[ $path != /* || $id == "$(id_of "$path")" ]] || return
	done <ids
}

bpftrace_ids_match() {
	local libraries=$bpftrace_root/usr/lib/x86_64-linux-gnu file
	"$libraries/ld-linux-x86-64.so.2" --library-path "$libraries" \
		"$bpftrace_root/usr/bin/bpftrace" -c './workload-shared 3' \
		-e 'profile:hz:49 /pid == cpid/ { @[ustack(build_id)] = count(); }' | tee stacks
	for file in libworkload.so workload-shared /usr/lib/x86_64-linux-gnu/libc.so.6; do
		id_of $file && grep -qw "$(id_of $file)" stacks || return
	done
}

# mostly_whole SEPARATOR: reads stacks of python3. One that ends in `]: N` stands for N samples.
mostly_whole() {
	awk -v RS="$1" '
		/Py_|_Py|python3|0x/ {
			samples = match($0, /\]: [0-9]+/) ? substr($0, RSTART + 3, RLENGTH - 3) : 1
			all += samples
			whole += /Py_BytesMain.*__libc_start_main.*[ \t]_start[ +]/ ? samples : 0
		}
		END { print whole " of " all " stacks are whole"; exit !(all >= 50 && whole >= 0.95 * all) }'
}

perf_stacks_are_whole() {
	perf record -o whole.data -e cpu-clock -F 49 --no-buildid-cache -g -p "$1" -- sleep 4 &&
		perf script -i whole.data -F comm,ip,sym,dso --no-inline | mostly_whole ''
}

bpftrace_stacks_are_whole() {
	bpftrace -e "profile:hz:49 /pid == $1/ { @[ustack] = count(); } interval:s:4 { exit(); }" |
		mostly_whole @
}

# On ext4, where pages can be evicted and IDs are cached.
truncate -s 512M disk && mkfs.ext4 -q disk && mkdir work && mount -o loop disk work && cd work
cp "$upstream"/bpf/{test_progs,urandom_read,liburandom_read.so,uprobe_multi,*.bpf.o} \
	"$KSELFTEST"/build_id/data/{workload-shared,libworkload.so} .
sync

bpf_selftests
report proc-pid-vm "$upstream/proc/proc-pid-vm"
report perf-buildid-mmap perf_ids_match
report bpftrace-ustack-build_id bpftrace_ids_match

# Debian's python3 has no frame pointers, so these two fail on stock.
[[ ! -e $unwind_switch ]] || echo 1 >$unwind_switch
coproc python3 -IS -c 'print(flush=True)
while True: sorted(map(str, range(1000)))'
read -r <&"${COPROC[0]}"
report perf-whole-stacks perf_stacks_are_whole "$COPROC_PID"
report bpftrace-whole-stacks bpftrace_stacks_are_whole "$COPROC_PID"
kill "$COPROC_PID"
