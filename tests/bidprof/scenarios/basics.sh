#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# For test_record.py.
# shellcheck disable=SC2016 # the inner shells expand
out=${out:?run.sh sources this file}

scenario_family() {
	third -1 &
	local bystander=$!
	record family -- bash -c 'spin 30 thread; (first 30; true); exit 7'
	record_until all hot_third INT -a
	stop $bystander
}

scenario_short_lived() {
	record short_lived -- bash -c 'for ((i = 0; i < 300; i++)); do static 1 rounds; done'
}

scenario_deleted() {
	cp /tmp/bin/doomed .
	record deleted -- bash -c './doomed 30; rm doomed'
}

scenario_deleted_before() {
	cp /tmp/bin/doomed_early .
	bash -c './doomed_early -1 thread & echo $! >pid; wait' 2>/dev/null &
	await test -s pid
	await has_mapped_libc "$(<pid)" doomed_early
	rm doomed_early
	record_until deleted_before hot_doomed_early INT -p $!
	kill "$(<pid)"
}

scenario_replaced() {
	cp /tmp/bin/old app
	record replaced -- bash -c './app -1 &
		until [[ /proc/$!/exe -ef app ]]; do sleep 0.1; done; sleep 0.2
		cp /tmp/bin/new next; mv next app; ./app 30; kill $!; wait
		cp /tmp/bin/rewritten app; ./app 30'
}

# The path /tmp/app holds `host` outside the container.
scenario_container() {
	cp /tmp/bin/host /tmp/app
	local enter='mount --bind "/tmp/bin/$0" /tmp/app && exec /tmp/app "$1"'
	record container -- unshare --mount --pid --fork sh -c "$enter" boxed 30
	record container_long_id -- unshare --mount --pid --fork sh -c "$enter" boxed_long_id 30

	unshare --mount sh -c "$enter" boxed_early -1 &
	await has_mapped_libc $! app
	local pid=$!
	capture id_pid bidprof id --pid $pid
	record_until container_running hot_boxed_early INT -p $pid
	stop $pid
}

scenario_overlay() {
	mkdir -p lower/tmp upper work root
	cp /tmp/bin/host /tmp/app
	cp /tmp/bin/layered lower/tmp/app
	record overlay -- unshare --mount sh -c \
		'mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work x root &&
		exec chroot root /tmp/app 30'
}

scenario_inside_container() {
	capture inside unshare --pid --fork --mount-proc \
		bidprof record -o "$out"/inside.bid -- bash -c 'first 30; unshare --pid --fork third 30'
}

scenario_cold_ext4() {
	truncate -s 16M disk
	mkdir files mounted
	cp /tmp/bin/cold files
	mkfs.ext4 -q -d files disk
	mount -o loop disk mounted
	record cold -- mounted/cold 30
	umount mounted
}

scenario_stripped() {
	record stripped --no-store -- stripped 30
	# /share/debug appears as /usr/lib/debug.
	capture system_debug unshare --mount sh -c \
		"mount -t overlay -o lowerdir=/share:/usr/lib x /usr/lib &&
		bidprof report -f folded $out/stripped.bid"
}

scenario_odd_programs() {
	record odd -- bash -c 'no_id 30; short_id 30; compat 30; spin 30 jit'
	record vdso --no-store -- spin 100 clock
	record deep --frame-pointers -- spin 30 deep
	record no_frame_pointers --frame-pointers -- frameless 100
	record frame_pointers --frame-pointers -F 499 -- static 100
}

scenario_unwound() { record unwound -- frameless 100; }

# One process, and three programs at the same addresses. Only the last gets IDs from the kernel.
scenario_same_addresses() {
	record same_addresses -- layered 100 exec twin 100 exec static 200
}

# Three times what a ring holds, within the time between two writes of the file.
scenario_flood() {
	record flood --probe tracepoint/syscalls/sys_enter_write -- spin 4500 deep_writes
}

# Under mmap_lock, as on a stock kernel, only one lookup in an interrupt gives IDs.
scenario_changing_depth() {
	local knob=/sys/kernel/debug/build_id/vma_lock
	[[ ! -e $knob ]] || echo 0 >$knob
	record changing_depth --frame-pointers -- spin 400000 deep_writes
	[[ ! -e $knob ]] || echo 1 >$knob
}

scenario_kernel() {
	record kernel -- dd if=/dev/zero of=/dev/null bs=1M count=100
	capture id_kernel bidprof id --kernel
}

scenario_endings() {
	first -1 &
	local pid=$!
	record_until killed hot_first KILL -p $pid
	record_until interrupted hot_third INT -- third -1
	record timed -d 0.5 -- sleep 999
	capture live script -qec "bidprof record -o $out/live.bid -d 1 -p $pid" /dev/null

	mkdir small
	mount -t tmpfs -o size=8k tmpfs small
	capture full bidprof record -o small/full.bid -- bash -c 'while true; do first 2; done'
	cp small/full.bid "$out"
	record full_store --store small -- first 30
	umount small
	stop $pid
}

scenario_lost() {
	record lost --probe kprobe/read_zero -- bash -c \
		'kill -STOP $PPID; dd if=/dev/zero of=/dev/null bs=1 count=30000; kill -CONT $PPID'
}

scenario_probes() {
	record example --bpf /tmp/bin/big_writes.o -- spin 0 write
	record object --bpf /tmp/bin/probes.o -- spin 0 write
	record points --probe kretprobe/vfs_write --probe "named=vfs_write" \
		--probe uprobe//tmp/bin/spin:write_big+4 --probe uretprobe//tmp/bin/spin:write_small \
		--probe tracepoint/syscalls/sys_enter_write -- spin 0 write
}

attached() {
	bpftool link list && cat /sys/kernel/debug/kprobes/list /sys/kernel/tracing/[ku]probe_events
}

scenario_bad_probes() {
	local name
	capture attached_before attached
	export -f attached
	record attached_during --probe kprobe/vfs_truncate -- bash -c attached
	for name in absent_function bad_syntax unsafe plain; do
		record $name --bpf /tmp/bin/$name.o -- touch "$out"/ran
	done
	record not_bpf --bpf /tmp/bin/spin -a
	record absent_tracepoint --probe tracepoint/sched/nothing -a
	record absent_symbol --probe uprobe//tmp/bin/spin:nothing -a
	record bad_offset --probe x=vfs_write+0x7fffffff -a
	capture attached_after attached
}

scenario_refusals() {
	echo precious >"$out"/absent_command.bid
	record absent_command -- nothing
	record absent_process -p 999999
	record too_fast -F 1000000000 -a
	capture no_btf unshare --mount sh -c \
		"mount -t tmpfs x /sys/kernel/btf && bidprof record -o $out/no_btf.bid -a"
}

scenario_rate_limit() {
	with_sysctl kernel/perf_event_max_sample_rate 250 record rate_limit -- spin 100
}

scenario_users() {
	local nobody=(setpriv --reuid 65534 --regid 65534 --clear-groups) caps=+bpf,+perfmon
	capture unprivileged "${nobody[@]}" bidprof record -o "$out"/unprivileged.bid -a
	capture capable "${nobody[@]}" --inh-caps $caps --ambient-caps $caps \
		bidprof record -o "$out"/capable.bid --no-store -- first 30

	install -d -o 65534 /tmp/home
	echo 'user:x:65534:65534::/tmp/home:/bin/sh' >passwd
	env -u BIDPROF_STORE SUDO_UID=65534 unshare --mount sh -c \
		'mount --bind passwd /etc/passwd && bidprof record -q -o /tmp/sudo.bid -- first 30'
	capture sudo "${nobody[@]}" env -u BIDPROF_STORE HOME=/tmp/home \
		bidprof report -f folded /tmp/sudo.bid
	find /tmp/home ! -uid 65534 >"$out"/owned_by_root
}

# Each fork and its child's mappings are in the rings of different CPUs.
two_cpus_events() {
	record two_cpus --probe kprobe/vfs_write -- bash -c \
		'for from in 1 2 1 2; do taskset $from bash -c "taskset $((3 - from)) layered 0 write; :"; done'
}
