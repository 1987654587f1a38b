#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# For test_record_jobs.py.
# shellcheck disable=SC2016 # the inner shells expand
out=${out:?run.sh sources this file}

scenario_waits() {
	record waits --off-cpu -- odd sleeps
	record unfinished_wait --off-cpu --rotate 2 -d 7 -- sleep 999
	sleep 999 &
	await has_mapped_libc $! sleep
	record never_ran --off-cpu -d 1 -p $!
	record idle -d 0.1 -p $!
	stop $!
}

scenario_page_faults() { record faults --probe tracepoint/exceptions/page_fault_user -- spin 0; }

scenario_generated_code() {
	record jit -- bash -c 'odd jit red green &
		unshare --mount --pid --fork bash -c "cp /tmp/bin/odd /dev/shm; mount -t tmpfs x /tmp
			exec /dev/shm/odd jit blue"; odd late_jit tardy; wait'
	record late_maps -- bash -c 'odd buffered_jit stale fresh; odd dumped_jit'
	record map_at_exit -d 0.2 -- odd endless_jit farewell
	echo '10000000 1000 secret' >secret
	record bad_maps -- bash -c 'for plant in "ln -s $PWD/secret" "busybox mkfifo" "truncate -s 64G" \
			"install -o 1001 secret"; do
		bash -c "$plant /tmp/perf-\$\$.map; exec odd late_jit"; done'
}

scenario_nested_recorders() {
	local probe=(--probe tracepoint/syscalls/sys_enter_write)
	record outer "${probe[@]}" -- bash -c 'spin 0 write; "$@"' bash \
		bidprof record -q -o "$out/inner.bid" "${probe[@]}" -- spin 0 write
}

scenario_rotation() {
	record rotated --rotate 0.1 --probe tracepoint/syscalls/sys_enter_write -- \
		bash -c 'for i in {1..12}; do spin 0 write; sleep 0.04; done'
	record pruned --rotate 0.1 --max-size 8K --store "$out/small_store" --max-store 100K -- \
		bash -c 'for name in first third old new host cold apple pear; do $name 20; sleep 0.1; done'
}

# Each file takes a page, so the disk has room for eight.
scenario_full_disk() {
	local rotate=(--rotate 0.1 --probe tracepoint/syscalls/sys_enter_write)
	mkdir disk
	mount -t tmpfs -o size=32k none disk
	capture disk_filled bidprof record -o disk "${rotate[@]}" -d 3 -- sleep 999
	: >disk/.pushed
	find disk -name '*.bid*' -size +0 | wc -l >"$out/files_before_restart"
	capture full_disk bidprof record -o disk "${rotate[@]}" --max-size 1G -- \
		bash -c 'sleep 1.2; spin 0 write'
	cp -r disk "$out/full_disk.bid"
	umount disk
}

scenario_folder_in_use() {
	record first_recorder --rotate 1 -- \
		bash -c '! bidprof record -o "$0" --rotate 1 -- true' "$out/first_recorder.bid"
}
