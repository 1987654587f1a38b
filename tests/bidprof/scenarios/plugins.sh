#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# For slow/test_plugins.py.
# shellcheck disable=SC2016 # the inner shell expands
out=${out:?run.sh sources this file}

# record_plugins NAME COUNT OPTION...
# NAME.all gets the CPU time of the recorder with the program, and NAME.program that of the program.
record_plugins() {
	local libraries=(plugins/*)
	export TIMEFORMAT='%3U %3S'
	{
		time record "$1" --store store -F 2999 "${@:3}" -- \
			bash -c '{ time odd plugins "$@"; } 2>"$0"' "$out/$1.program" "${libraries[@]::$2}"
	} 2>"$out/$1.all"
	rm -r store
}

plugins_by_count() {
	tar -xf /share/plugins.tar
	local count
	for count in 400 4000; do
		record_plugins unwound_$count $count
		record_plugins framed_$count $count --frame-pointers
	done
}
