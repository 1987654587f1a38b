#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The guest's half of check.py. Runs in a mount namespace of its own.
# shellcheck disable=SC2317 # the functions are run through `check`
set -eu
# shellcheck source=tests/guest-checks.sh
. "$REPO/tests/guest-checks.sh"

cd /tmp
PATH=/usr/bin:/usr/sbin
mount -t tmpfs hidden "$REPO"
mount -t tmpfs hidden "$CACHE"
make_writable /usr /var

profiles() {
	rm -rf "$HOME/.cache" && cp /share/spin . && "$1" record -o spin.bid -- ./spin 50 &&
		rm spin && "$1" report spin.bid --format folded | grep ';main;outer;hot '
}

has_man_page() {
	zcat /usr/share/man/man1/bidprof.1.gz | groff -man -Tutf8 -P-cbou -ww >page 2>warnings &&
		! grep . warnings && grep -- --probe page && grep -- --symbols page
}

completes() {
	local COMP_WORDS=(bidprof report --sy) COMP_CWORD=2 COMPREPLY
	# shellcheck source=/dev/null
	. /usr/share/bash-completion/completions/bidprof
	_bidprof bidprof --sy report
	[[ ${COMPREPLY[*]} == --symbols ]]
}

# The guest has no systemd, so this runs the unit's own command line.
unit_records() {
	local unit=/usr/lib/systemd/system/bidprof.service options command
	options=$(sed -n 's/^Environment="BIDPROF_OPTIONS=\(.*\)"$/\1/p' "$unit")
	command=$(sed -n 's/^ExecStart=//p' "$unit")
	BIDPROF_OPTIONS=$options bash -c "exec $command" &
	until compgen -G '/var/lib/bidprof/profiles/*.part'; do kill -0 $! && sleep 0.2 || return; done
	/share/spin 200 && kill $! && wait $! &&
		bidprof report /var/lib/bidprof/profiles --store /var/lib/bidprof/store -f folded |
		grep ';main;outer;hot '
}

removes() { dpkg --remove bidprof && [[ ! -e /usr/bin/bidprof ]]; }

check "cargo install: records and reports" profiles /share/cargo/bin/bidprof
check "package: installs" dpkg --install /share/bidprof.deb
check "package: records and reports" profiles bidprof
check "package: the systemd unit's command records" unit_records
check "package: man page" has_man_page
check "package: completions" completes
check "package: removes" removes
finish
