#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# For test_python.py. PYTHON is the interpreter, and LIBPYTHON its library.
# shellcheck disable=SC2016 # the inner shells expand
out=${out:?run.sh sources this file}

scripts=$REPO/tests/bidprof/programs/python
getppid=tracepoint/syscalls/sys_enter_getppid
python=("${PYTHON:-/usr/bin/python3}" -IS)
# Under emulation, reading unwinding tables from the root takes longer than a short script.
warm_up() { bidprof record -q -N -o warm.bid -- "${python[@]}" -c 'import ctypes, json, threading'; }

scenario_python_marks() {
	local name
	warm_up
	for name in library reuse depth; do
		record python_$name --probe $getppid -- bash -c '"${@:2}" >"$1"' - "$out/python_$name.truth" \
			"${python[@]}" "$scripts/marks.py" $name
	done
}

# The script is gone before the report, and the second process is in a container.
scenario_python_shapes() {
	cp "$scripts/shapes.py" .
	record python_shapes -- "${python[@]}" shapes.py
	record python_boxed -- unshare --mount --pid --fork embed "${LIBPYTHON:-libpython3.13.so.1}" \
		-IS shapes.py
	[[ ${PYTHON-} == */3.11/* ]] || record python_perf -- "${python[@]}" -X perf shapes.py
	rm shapes.py
}

scenario_python_hung() {
	start_ready "${python[@]}" "$scripts/hung.py"
	cp ready "$out/python_hung.truth"
	record python_waits --off-cpu -d 0.2 -p $!
	record python_wall --wall -d 0.2 -p $!
	if [[ -e /proc/self/user_stack ]]; then
		take_stacks python_stacks -p $! -f text -o "$out/python_stacks.bid"
	fi
	stop $!
}

two_cpus_python_busy() {
	[[ -e /proc/self/user_stack ]] || return 0
	start_ready taskset -c 1 "${python[@]}" "$scripts/hung.py" busy
	local stacks=(taskset -c 0 bidprof stacks -p $!)
	capture python_busy "${stacks[@]}" -o "$out/python_busy.bid"
	with_sysctl kernel/perf_event_max_sample_rate 500 \
		capture python_busy_limited "${stacks[@]}" -o "$out/python_busy_limited.bid"
	stop $!
}

scenario_python_refused() {
	local script='sum(it * it for it in range(300000))'
	record python_walked --frame-pointers -- "${python[@]}" -c "$script"
	PYTHONHOME=/usr record python_future -- python3.99 -S -c "$script"
}

scenario_python_forged() {
	record python_forged --probe $getppid -- "${python[@]}" "$scripts/forge.py"
}

# One process holds its mmap_lock for good. Another has a code object on a dead file system.
scenario_python_stuck() {
	[[ -e /proc/self/user_stack ]] || return 0
	local server name pids=()
	mkdir fuse
	mortal_fuse fuse /tmp/bin/threads &
	server=$!
	await test -e fuse/0
	for name in locked paged healthy; do
		start_ready "${python[@]}" "$scripts/stuck.py" $name fuse/0
		pids+=($!)
	done
	kill -USR1 $server
	kill -USR1 "${pids[0]}"
	await has_thread_in vm_mmap_pgoff "${pids[0]}"
	take_stacks python_stuck -f folded -p "$(IFS=, && echo "${pids[*]}")"
	stop $server
	stop "${pids[@]}"
	umount -l fuse
}

# For slow/test_pythons.py. PYTHONS has the interpreters that bidprof cannot read.
unsupported_pythons() {
	local program
	for program in $PYTHONS; do
		record "${program##*/}" -- "$program" -IS -c 'sum(it * it for it in range(300000))'
	done
}
