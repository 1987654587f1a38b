#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Sourced by scripts that run in the guest and print TAP.

number=0 status=0

# check NAME COMMAND...
check() {
	if "${@:2}" >/tmp/check.log 2>&1; then
		echo "ok $((++number)) $1"
	else
		echo "not ok $((++number)) $1"
		sed 's/^/# /' /tmp/check.log
		status=1
	fi
}

finish() {
	echo "1..$number"
	exit $status
}

# The root is read-only: this gives each DIRECTORY a layer in memory.
make_writable() {
	local dir layers
	for dir; do
		layers=/tmp/layers$dir
		mkdir -p "$layers"/{upper,work}
		mount -t overlay -o "lowerdir=$dir,upperdir=$layers/upper,workdir=$layers/work" x "$dir"
	done
}
