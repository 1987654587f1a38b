#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# For test_threads.py.
# shellcheck disable=SC2016 # the inner shells expand
out=${out:?run.sh sources this file}

# start_ready COMMAND...: returns once it is ready, with its ID in $!.
start_ready() {
	rm -f ready
	"$@" >ready &
	await test -s ready
}

# has_thread_in KERNEL_FUNCTION PID
has_thread_in() { grep -qs "$1" "/proc/$2"/task/*/stack; }
switches() { grep ctxt_switches "/proc/$1"/task/*/status; }

# take_stacks NAME ARG...: through a pipe, which must end when bidprof does.
take_stacks() {
	echo "# $1"
	bidprof stacks "${@:2}" 2>"$out/$1.log" | cat >"$out/$1.txt"
	echo "${PIPESTATUS[0]}" >"$out/$1.status"
}

scenario_threads_wall() {
	start_ready threads busy
	record wall --wall -d 0.2 -p $!
	stop $!
}

scenario_threads_stacks() {
	local pid pids=() caps=+bpf,+perfmon
	SECONDS=0
	start_ready threads mixed 50
	pid=$!
	echo $pid >"$out/mixed_pid"
	await has_thread_in sys_vfork $pid
	sleep 2
	switches $pid >"$out/switches_before"
	take_stacks mixed -p $pid -f text -o "$out/mixed.bid"
	echo $SECONDS >"$out/mixed_seconds"
	switches $pid >"$out/switches_after"
	capture stacks_capable as_user 65534 --inh-caps $caps --ambient-caps $caps \
		bidprof stacks -p $pid
	capture waits_capable as_user 65534 --inh-caps $caps --ambient-caps $caps \
		bidprof record -N --off-cpu -d 0.1 -o "$out/waits_capable.bid" -p $pid
	pids+=("$pid")
	if [[ ! -e /proc/self/user_stack ]]; then
		stop $pid
		return
	fi

	mkdir groups box
	mount -t cgroup2 cgroup2 groups
	mkdir -p groups/service/inner
	start_ready unshare --mount --pid --kill-child bash -c 'echo 0 >groups/service/inner/cgroup.procs
		mount -t tmpfs x box; cp /tmp/bin/threads box/boxed; exec 3<box/boxed
		rm box/boxed; exec /proc/self/fd/3 idle 3'
	pids+=($!)
	BIDPROF_STORE=empty take_stacks boxed --cgroup /service -f folded
	umount groups

	compat -1 &
	pids+=($!)
	await has_mapped_libc $! compat
	kill -STOP $!
	take_stacks everything -a
	stop "${pids[@]}"
}

# More processes are stuck than `record` has workers, and the locked one has the lowest ID.
scenario_threads_stuck() {
	[[ -e /proc/self/user_stack ]] || return 0
	local server locked function number pids=()
	mkdir fuse
	mortal_fuse fuse /tmp/bin/threads &
	server=$!
	await test -e fuse/0
	start_ready threads locked fuse/0
	locked=$!
	for number in {1..10}; do
		start_ready "fuse/$number" idle 1
		pids+=($!)
	done
	start_ready threads idle 2
	pids+=($!)

	kill -USR1 $server
	for function in mem_rw vm_mmap_pgoff; do
		kill -USR1 $locked
		await has_thread_in $function $locked
	done
	SECONDS=0
	BIDPROF_STORE=empty take_stacks stuck -f folded -p "$locked$(printf ,%s "${pids[@]}")"
	echo $SECONDS >"$out/stuck_seconds"
	stop $server
	stop "${pids[@]}"
	umount -l fuse
}
