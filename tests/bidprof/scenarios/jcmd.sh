#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# For slow/test_jcmd.py.
out=${out:?run.sh sources this file}

java_options=(-Xmx32m -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -XX:-Inline -XX:+PreserveFramePointer
	-cp /share)

# Java starts slowly under emulation.
await_file() { until [[ -e $1 ]]; do sleep 0.5; done; }

# The second map is written over the first, and only it has second().
jcmd_twice() {
	java "${java_options[@]}" Phases &
	local pid=$!
	await_file first_is_hot
	bidprof record -o "$out/jcmd.bid" -F 99 -p $pid &>"$out/jcmd.log" &
	local recorder=$!
	await has_function jcmd 0x
	jcmd -J-Xint -J-Dsun.tools.attach.attachTimeout=120000 $pid Compiler.perfmap
	await has_function jcmd 'long Phases.first'
	: >second
	await_file second_is_hot
	jcmd -J-Xint $pid Compiler.perfmap
	kill -INT $recorder
	keep_status jcmd wait $recorder
	stop $pid
}

jcmd_at_exit() {
	bidprof record -o "$out/at_exit.bid" -F 99 -- java "${java_options[@]}" \
		-XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit Phases &>"$out/at_exit.log" &
	await_file first_is_hot
	kill -TERM $!
	keep_status at_exit wait $!
}
