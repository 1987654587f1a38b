#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# For test_record_stacks.py. scenario_stacks_* and scenario_depth also run on arm64.
# shellcheck disable=SC2016 # the inner shells expand
out=${out:?run.sh sources this file}

scenario_stacks_of_c() {
	local way
	record stacks_static -- stacks_static sort
	for way in fiber signal opaque; do
		record stacks_$way -- stacks $way
	done
	record stacks_memfd -- stacks_framed memfd
	record stacks_guessed -- stacks_framed opaque
	record stacks_walked --frame-pointers -- stacks_framed opaque
	record stacks_busybox -- busybox awk 'BEGIN { for (i = 0; i < 200000; i++) sum += i }'
	record stacks_waits --off-cpu -- bash -c 'sleep 0.1; busybox sleep 0.2; :'
}

scenario_stacks_of_go() { record stacks_go -- stacks_go; }

scenario_depth() {
	local limit=/proc/sys/kernel/perf_event_max_stack before
	before=$(<$limit)
	record stacks_too_deep -F 199 -- stacks 1500
	await set_sysctl $limit 100000
	record stacks_deep -F 199 -- stacks 8000
	await set_sysctl $limit "$before"
}

# The kernel refuses while a program that takes stacks is still being freed.
set_sysctl() { echo "$2" 2>/dev/null >"$1"; }

scenario_stacks_of_bpf_programs() {
	local jit=/proc/sys/net/core/bpf_jit_enable before
	before=$(<$jit)
	echo 1 >$jit
	mkfifo go
	filters earlier first second <>go >loaded &
	await test -s loaded
	record stacks_bpf -p $! &
	await grep -qs recording "$out/stacks_bpf.log"
	echo >go
	wait
	echo "$before" >$jit
}

scenario_stacks_with_few_descriptors() {
	ulimit -Sn 12
	record descriptors -- bash -c 'ulimit -Sn; spin 30'
}

# By cycles, where there are any.
arm64_bursts() { record bursts -- bursts 2000; }
