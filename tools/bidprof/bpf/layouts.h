/* SPDX-License-Identifier: GPL-2.0 */
/* What the BPF programs share with src/capture, which gets it through the skeleton. */
#pragma once

#include <linux/bpf.h>

enum limit {
	/* The kernel's default for a walk of its own stack, or by frame pointers. */
	MAX_WALKED_FRAMES = 127,
	MAX_UNWOUND_FRAMES = 512,
	SPARE_RINGS = 3,
	/* Covers struct sample with the most frames. */
	MAX_SAMPLE_BYTES = 18 << 10,
};

struct settings {
	/* The inode of bidprof's PID namespace, or 0 for the initial one. */
	__u32 pid_namespace;
	__u32 own_pid;
	__u32 rings, rings_per_cpu;
	/* A power of two. */
	__u32 ring_bytes;
	__u8 follow_all;
	__u8 has_cgroups;
	/* Only tasks under chosen_cgroup are recorded. */
	__u8 one_cgroup;
	__u8 frame_pointers_only;
};

struct counters {
	__u64 lost_samples;
	__u64 unfollowed;
	__u64 module_loads;
};

enum sample_kind {
	SAMPLE_TAKEN,
	/* The thread leaves the CPU to wait. */
	SAMPLE_BLOCKED,
	/* It is back. Only time and tid are set. */
	SAMPLE_RESUMED,
};

/* The first four are bpf_unwind_user_stack()'s. */
enum stack_end {
	END_WHOLE,
	END_TOO_DEEP,
	END_TABLES_UNREAD,
	END_STOPPED,
	END_UNKNOWN,
};

struct sample {
	__u64 time;
	__u64 cgroup;
	__u32 pid, tid;
	__u16 source;
	__u16 kernel_bytes;
	__u16 user_bytes;
	__u8 kind;
	/* If 0, the user frames are plain addresses. */
	__u8 looked_up;
	__u8 thread[16];
	__u32 end;
	/* With the frames. */
	__u32 length;
	/* Kernel addresses, then at once the user frames. */
	__u8 frames[];
};

/*
 * head and tail count bytes. A sample never wraps: it runs on past ring_bytes,
 * and as many bytes at the start stay unused. Only bidprof writes tail, and
 * only the holder of busy writes the rest.
 */
struct ring {
	__u64 head;
	__u64 busy;
	/* The most bytes that a stack has needed, and a margin. */
	__u32 kernel_room, address_room, frame_room;
	/* The last process, and its samples since a lookup last gave an ID. */
	__u32 pid, fruitless;
	/* tail has a cache line of its own. */
	__u32 before_tail[7];
	__u64 tail;
	__u64 after_tail[7];
	/* ring_bytes, and MAX_SAMPLE_BYTES more. */
	__u8 data[];
};

struct module_name {
	__u8 text[64];
};

/* As %pS prints it. */
struct symbol {
	__u8 text[640];
};
