#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Usage: make.sh BIDPROF TINY FOLDER
#
# Made the files beside it, in a guest, with the bidprof of commit 2846f94. TINY is from:
#   gcc -static -nostdlib -fno-omit-frame-pointer -Wl,-z,noseparate-code tiny.c -o tiny
set -eu
bidprof=$1 folder=$3
cp "$2" /tmp/tiny
cd /tmp
export BIDPROF_STORE=/tmp/version1-store
"$bidprof" record -o sampled.bid -F 9999 -- ./tiny
"$bidprof" record -o probed.bid --probe kprobe/ksys_write --probe uprobe//tmp/tiny:spin+4 -- ./tiny
head -c -1 sampled.bid >cut.bid
rm tiny
for name in sampled probed cut; do
	"$bidprof" report -f folded $name.bid >"$folder/$name.folded"
	cp $name.bid "$folder"
done
cp -r $BIDPROF_STORE "$folder/store"
