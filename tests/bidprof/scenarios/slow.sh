#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# For the tests in slow/.
# shellcheck disable=SC2016 # the inner shells expand
out=${out:?run.sh sources this file}

# Each is loaded where the one before it was, with no pause.
slow_modules() {
	cp /share/*.ko "$(command -v busybox)" .
	record modules -- bash -c 'for name in oak elm oak; do
		./busybox insmod $name.ko; printf $name >/proc/$$/comm
		echo 1 >/sys/module/$name/parameters/work
		printf idle >/proc/$$/comm; ./busybox rmmod $name; done'
}

slow_node() {
	record node -- node --perf-basic-prof --interpreted-frames-native-stack -e '
		function innerLoop(n) { let sum = 0; for (let i = 0; i < n; i++) sum ^= i * i; return sum; }
		function outerLoop() { for (let i = 0; i < 300; i++) innerLoop(100000); }
		outerLoop();'
}

has_warned() { (($(grep -c "^bidprof: warning: cannot push" "$out/pushed.log" || :) >= $1)); }

# The server starts only after a file could not be sent and the pusher was killed. The writes go on
# meanwhile.
real_time_push() {
	mkdir "$out/requests"
	record pushed --rotate 2 --label service.name=shop --push http://127.0.0.1:4318 \
		--probe tracepoint/syscalls/sys_enter_write -- bash -c \
		'spin 0 write; : >began; until [[ -e was_away ]]; do sleep 0.2; done
		spin 0 write; until [[ -e serving ]]; do sleep 0.2; done
		spin 0 write' &
	local recorder=$!
	# The recorder can take longer to start than `await` waits.
	until [[ -e began ]] || ! kill -0 $recorder; do sleep 0.2; done
	await has_warned 1
	: >was_away
	# The pusher's forks have its command line too, and higher IDs.
	kill -KILL "$(grep -lsa 'pus[h].--follow' /proc/[0-9]*/cmdline | cut -d/ -f3 | sort -n | head -n 1)"
	await has_warned 2
	python3 "$REPO/tests/bidprof/programs/keep_requests.py" 4318 "$out/requests" serving &
	wait $recorder
	# On a slow machine, the recorder's 10 s for the last files may not be enough.
	bidprof push -q "$out/pushed.bid" http://127.0.0.1:4318
	stop $!
}

# Two storms of forks share a few hundred process IDs. Only one is recorded.
real_time_storm() {
	cp /tmp/bin/odd stranger
	echo 900 >/proc/sys/kernel/pid_max
	odd reap ./stranger storm 25 >/dev/null &
	capture storm odd reap bidprof record -o "$out/storm.bid" --frame-pointers \
		--probe tracepoint/syscalls/sys_enter_getppid -- odd storm 20
	wait $!
}

runtime_libraries() {
	local build work
	for build in plain framed; do
		for work in strlen malloc sprintf; do
			record musl_${build}_$work -- musl_$build $work
			record musl_static_${build}_$work -- musl_static_$build $work
		done
		record zstd_$build -- assembly_$build zstd
		record gmp_$build -- assembly_$build gmp
	done
}

runtime_node() {
	record node -- node --perf-basic-prof --interpreted-frames-native-stack --no-turbo-inlining \
		"$REPO/tests/bidprof/programs/stacks.js"
}

runtime_java() {
	local common=(-Xmx32m -XX:+UseSerialGC -XX:-Inline -XX:-BackgroundCompilation
		-XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit -cp /tmp/lib Stacks)
	record java_default -- java "${common[@]}"
	record java_framed -- java -XX:+PreserveFramePointer "${common[@]}"
}

runtime_forks() { record forks -- bash -c 'for ((i = 0; i < 300; i++)); do (:); /bin/true; done'; }
