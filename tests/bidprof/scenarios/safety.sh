#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# For test_record_safety.py.
# shellcheck disable=SC2016 # the inner shells expand
out=${out:?run.sh sources this file}

scenario_private_store() {
	chmod 755 .
	install -d -m 700 -o 1001 private
	cp /tmp/bin/first private
	echo old >old.bid
	capture private bidprof record -o old.bid --store store -- private/first 30
	capture private_report bidprof report -f folded --store store old.bid
	find store old.bid -perm /077 >"$out/open_to_others"
}

scenario_sudo_store() {
	chmod 755 .
	install -d -o 1001 home
	install -d -m 700 secret
	cp /tmp/bin/old secret
	install -m 700 /tmp/bin/new unreadable
	capture sudo_store env SUDO_UID=1001 SUDO_GID=1001 bidprof record -o home/sudo.bid \
		--store home/store -- bash -c 'secret/old 30; ./unreadable 30; first 30'
	capture sudo_store_report as_user 1001 bidprof report -f folded --store home/store home/sudo.bid
	find home -type f -exec busybox sha1sum {} + >"$out/sudo_copies"
	capture sudo_removal as_user 1001 rm -r home/store home/sudo.bid
}

scenario_planted_links() {
	chmod 777 .
	install -d -m 755 victim
	echo precious >victim/file
	as_user 1001 bash -c 'ln -s victim/file file; ln -s victim/new dangling; ln -s victim folder
		mkdir store; ln -s ../victim store/.build-id; busybox mkfifo fifo; echo theirs >owned'
	local name
	for name in file dangling folder/new fifo; do
		capture "planted_${name%/*}" bidprof record -o $name -- true
	done
	capture planted_sudo env SUDO_UID=1001 bidprof record -o file -- true
	capture planted_rotate bidprof record -o folder --rotate 1 -- true
	record planted_store --store folder -- first 5
	record planted_tree --store store -- first 5
	exec 3<owned
	capture planted_owned bidprof record -o owned -- true
	{ find victim; cat victim/file - <&3; busybox stat -c '%u %a' owned; } >"$out/victims"
}

scenario_huge_files() {
	cp /tmp/bin/{many_sections,no_id} .
	truncate -s 2G many_sections
	truncate -s 64G no_id
	capture huge busybox time -o "$out/huge_peak" -f %M bidprof record -o "$out/huge.bid" -- \
		bash -c './many_sections 30; ./no_id 30'
}

# The test takes the hashes out of the first recording, as if they had taken too long.
scenario_stored_later() {
	cp /tmp/bin/apple same
	cp /tmp/bin/apple replaced
	cp /tmp/bin/no_id .
	record too_slow --no-store -- bash -c './same 30; ./replaced 30; ./no_id 30'
	cp /tmp/bin/pear replaced
	record stored_later --store "$out/later_store" -- bash -c './same 30; ./replaced 30; ./no_id 30'
}

scenario_few_descriptors() {
	ulimit -n 100
	record few_descriptors -- odd libraries /tmp/lib/many/*
}

scenario_unmapped() {
	mkdir mounted
	mount -t tmpfs tmpfs mounted
	cp /tmp/lib/many/0.so mounted
	bidprof record -o "$out/unmapped.bid" -a 2>log &
	local recorder=$!
	await grep -q recording log
	odd unload mounted/0.so >closed &
	await test -s closed
	cp /proc/mounts "$out/mounts_before"
	await umount mounted 2>/dev/null
	cp /proc/mounts "$out/mounts_after"
	stop $! $recorder
}

scenario_standard_output() {
	bidprof record -o - -- bash -c 'echo noise; first 30' 2>"$out/piped.log" | cat >"$out/piped.bid"
	echo "${PIPESTATUS[0]}" >"$out/piped.status"
	find . -type f >"$out/piped_files"
}
