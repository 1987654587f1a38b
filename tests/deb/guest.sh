#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The guest's half of check.py: the steps of docs/installing.md, on a root that takes writes.
# shellcheck disable=SC2317 # the functions are run through `check`
set -eu
# shellcheck source=tests/guest-checks.sh
. "$REPO/tests/guest-checks.sh"

cd /tmp
make_writable /usr /var /boot /etc
release=$(uname -r)

installs() { dpkg --install /share/kernel.deb && [[ -s /boot/vmlinuz-$release ]]; }
removes() { dpkg --purge "linux-image-$release" && [[ ! -e /boot/vmlinuz-$release ]]; }

check "the kernel's release is its own" test "${release%-build-id}" != "$release"
check "the Rust lookup is active" grep '^stacks ' /sys/kernel/debug/build_id/stats
check "the cache is on" grep -x 1 /proc/sys/kernel/build_id_cache
check "the package installs" installs
check "its config is the running kernel's" zcmp /proc/config.gz "/boot/config-$release"
check "the package removes" removes
finish
