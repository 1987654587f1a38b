#!/bin/sh
# SPDX-License-Identifier: GPL-2.0
#
# Finds the deadlock in deadlock.c with one command. `make demo` runs this in a guest.
set -eu

{ deadlock & } | {
	read -r pid
	trap 'kill "$pid"' EXIT
	echo "\$ bidprof stacks -p $pid"
	bidprof stacks -p "$pid"
}
