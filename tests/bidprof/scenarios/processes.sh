#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# For test_record_processes.py.
# shellcheck disable=SC2016 # the inner shells expand
out=${out:?run.sh sources this file}

has_lost_main_thread() { grep -qs '^State:.Z' "/proc/$1/status"; }

scenario_main_thread_gone() {
	mkdir private
	unshare --mount bash -c 'mount -t tmpfs x private && cp /tmp/bin/odd /tmp/lib/survivor.so private &&
		exec private/odd survive private/survivor.so' &
	local pid=$! threads
	await has_lost_main_thread $pid
	threads=(/proc/"$pid"/task/*)
	echo $pid "${threads[1]##*/}" >"$out/survivor_ids"
	record survivor -d 0.1 -p "${threads[1]##*/}"
	capture id_survivor bidprof id --pid $pid
	stop $pid
}

# The kernel gives no ID for these frames, so they are known only by the mappings.
scenario_setuid() {
	chmod 755 .
	install -m 4755 -o 1001 /tmp/bin/twin .
	record setuid --probe kprobe/vfs_write -- bash -c './twin 0 write; :'
}

scenario_time_namespace() {
	capture behind unshare --time --monotonic -2 --fork \
		bidprof record -o "$out/behind.bid" --probe kprobe/vfs_write -- spin 0 write
}

scenario_two_processes() {
	local name pids=()
	for name in first third old; do
		$name -1 &
		pids+=($!)
	done
	echo "${pids[@]}" >"$out/three_pids"
	record two_processes -d 0.5 -p "${pids[0]},${pids[1]}" --label service=web --label 'a b=c=d'
	stop "${pids[@]}"
}

scenario_cgroup() {
	mkdir groups
	mount -t cgroup2 cgroup2 groups
	mkdir -p groups/{box/inner,other}
	local enter='echo $$ >"groups/$0/cgroup.procs"; exec "$1" -1' pids=()
	bash -c "$enter" box/inner first &
	pids+=($!)
	bash -c "$enter" other third &
	pids+=($!)
	record cgroup -d 0.5 --cgroup /box
	record cgroup_folder -d 0.5 --cgroup groups/other
	record absent_cgroup --cgroup /nothing
	stop "${pids[@]}"
	umount groups
}

scenario_too_few_capabilities() {
	local caps=+bpf,+perfmon
	local capable=(as_user 65534 --inh-caps "$caps" --ambient-caps "$caps" bidprof record -N -a -d 0.1)
	capture capable_uprobe "${capable[@]}" -o "$out/capable_uprobe.bid" --probe uprobe//tmp/bin/spin:main
	with_sysctl kernel/perf_event_paranoid 3 capture paranoid "${capable[@]}" -o "$out/paranoid.bid"
}

scenario_one_id() {
	cp /tmp/bin/apple app
	record one_id -- bash -c 'apple 30; pear 30; ./app 300; cp /tmp/bin/pear app; ./app 30'
	record one_id_again -- pear 30
}

scenario_ifunc() {
	record ifunc --probe uprobe/libc.so.6:memcpy -- true
}

# In each case the command waits until bidprof has noticed the CPU.
two_cpus_hotplug() {
	local online=/sys/devices/system/cpu/cpu1/online
	# Anchored, since the log also has this command line.
	local wait='until grep -q "^bidprof: warning: a CPU" "$0"; do sleep 0.2; done'
	local work="$wait; taskset 2 first 300"
	echo 0 >$online
	record new_cpu -F 99 -d 60 -- bash -c "echo 1 >$online; $work" "$out/new_cpu.log"
	record returned_cpu -F 99 -d 60 -- bash -c "echo 0 >$online; echo 1 >$online; $work" \
		"$out/returned_cpu.log"

	# The subshell is forked on the new CPU before bidprof has rings there, and is never sampled.
	# `first` has gone when its sample is handled.
	local stop='kill -STOP $PPID' resume='kill -CONT $PPID'
	echo 0 >$online
	record missed_fork --probe uprobe//tmp/bin/first:hot_first -d 60 -- \
		bash -c "$stop; echo 1 >$online; exec \"\$@\"" - \
		taskset 2 bash -c "($resume; $wait; $stop; first 0; $resume); :" "$out/missed_fork.log"
}
