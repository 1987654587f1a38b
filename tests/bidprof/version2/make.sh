#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Usage: make.sh BIDPROF TINY FOLDER
#
# Made the files beside it, in a guest, with the bidprof of commit 2aac92b. TINY is from:
#   gcc -DWAITS -static -nostdlib -fno-omit-frame-pointer -Wl,-z,noseparate-code,--eh-frame-hdr \
#       ../version1/tiny.c -o tiny
set -eu
bidprof=$1 folder=$3
cp "$2" /tmp/tiny
cd /tmp
export BIDPROF_STORE=/tmp/version2-store
"$bidprof" record -o sampled.bid --label release=2 -- ./tiny
"$bidprof" record -o walked.bid --frame-pointers -- ./tiny
"$bidprof" record -o probed.bid --probe kprobe/ksys_write --probe uprobe//tmp/tiny:spin+4 -- ./tiny
"$bidprof" record -o waits.bid --off-cpu -- ./tiny
head -c -1 sampled.bid >cut.bid
rm tiny
"$bidprof" pack sampled.bid -o packed.bid
for name in sampled walked probed waits cut packed; do
	"$bidprof" report -f folded $name.bid >"$folder/$name.folded"
	cp $name.bid "$folder"
done
cp -r $BIDPROF_STORE "$folder/store"
