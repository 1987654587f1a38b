#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Usage: run.sh PATTERN...
#
# Makes recordings in the guest, for the tests to judge outside it. Runs the functions
# of the files beside this one whose names begin with a PATTERN. guests.py has
# put the programs in /share/files.tar, and finds NAME.bid, NAME.log and NAME.status
# in /share/out.tar. No scenario waits for a time, only for an event.

# The root is slow and uncached, so what runs often is run from memory.
tar -xf /share/files.tar -C /tmp
export PATH=/tmp/bin:$PATH LD_LIBRARY_PATH=/tmp/lib
out=/tmp/out
export BIDPROF_STORE=$out/store
mkdir -m 777 $out

# A failed step would leave its test with nothing to check, so a test wants this file empty.
: >$out/errors
set -o errtrace
trap 'echo "${BASH_SOURCE[0]##*/}:$LINENO: $BASH_COMMAND" >>$out/errors' ERR

# keep_status NAME COMMAND...
keep_status() {
	local status=0
	"${@:2}" || status=$?
	echo $status >"$out/$1.status"
}

# capture NAME COMMAND...
capture() {
	echo "# $1"
	keep_status "$@" &>"$out/$1.log"
}

# record NAME ARG...
record() { capture "$1" bidprof record -o "$out/$1.bid" "${@:2}"; }

await() {
	local tries=100
	until "$@"; do
		((--tries)) || return
		sleep 0.2
	done
}

has_function() { bidprof report -f folded "$out/$1.bid" 2>/dev/null | grep -q ";$2"; }
has_mapped_libc() { grep -qs "$2" "/proc/$1/comm" && grep -qs libc "/proc/$1/maps"; }

# record_until NAME FUNCTION SIGNAL ARG...
record_until() {
	bidprof record -o "$out/$1.bid" "${@:4}" &>"$out/$1.log" &
	local recorder=$!
	await has_function "$1" "$2"
	kill "-$3" $recorder
	keep_status "$1" wait $recorder 2>/dev/null
}

stop() {
	kill -KILL "$@"
	wait "$@" 2>/dev/null || (($? == 128 + 9))
}

set_sysctl() { echo "$2" 2>/dev/null >"/proc/sys/$1"; }

# with_sysctl NAME VALUE COMMAND...
with_sysctl() {
	local before
	before=$(<"/proc/sys/$1")
	# The kernel refuses some while a program that takes stacks is still being freed.
	await set_sysctl "$1" "$2"
	"${@:3}"
	await set_sysctl "$1" "$before"
}

# as_user UID COMMAND...
as_user() { setpriv --reuid "$1" --regid "$1" --clear-groups "${@:2}"; }

for file in "${0%/*}"/*.sh; do
	# shellcheck source=/dev/null
	[[ $file == "$0" ]] || . "$file"
done
for pattern; do
	for scenario in $(compgen -A function "$pattern"); do
		(cd "$(mktemp -d)" && "$scenario")
	done
done
tar -cf /share/out.tar -C /tmp out
