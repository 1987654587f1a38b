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
	record stacks_too_deep -F 199 -- stacks 1500
	with_sysctl kernel/perf_event_max_stack 100000 record stacks_deep -F 199 -- stacks 8000
}

scenario_stacks_of_bpf_programs() { with_sysctl net/core/bpf_jit_enable 1 record_bpf_programs; }

record_bpf_programs() {
	mkfifo go
	filters earlier first second <>go >loaded &
	await test -s loaded
	record stacks_bpf -p $! &
	await grep -qs recording "$out/stacks_bpf.log"
	echo >go
	wait
}

scenario_stacks_with_few_descriptors() {
	ulimit -Sn 12
	record descriptors -- bash -c 'ulimit -Sn; spin 30'
}

# By cycles, where there are any.
arm64_bursts() { record bursts -- bursts 2000; }
