/* SPDX-License-Identifier: GPL-2.0 */
/* The types that the BPF programs share with src/capture, through the generated skeleton. */
#pragma once

#include <linux/bpf.h>

#include "python/layouts.h"

enum limit {
	/* The kernel's default for a walk of its own stack, or by frame pointers. */
	MAX_WALKED_FRAMES = 127,
	/* With these, a struct thread still fits in an iterator's buffer of 32 KiB. */
	MAX_THREAD_FRAMES = 640,
	/* Likewise, if it also has interpreted frames. */
	MAX_INTERPRETED_THREAD_FRAMES = 480,
	/* Enough for 256 frames that are each called from native code. */
	MAX_INTERPRETED_RECORDS = 512 + 8,
	SPARE_RINGS = 3,
};

struct settings {
	/* The ID of chosen_cgroup. */
	__u64 cgroup_id;
	/* Keeps a process from choosing the IDs of its code objects. */
	__u64 secret;
	/* The inode of bidprof's PID namespace, or 0 for the initial one. */
	__u32 pid_namespace;
	__u32 own_pid;
	__u32 rings, rings_per_cpu;
	/* A power of two. */
	__u32 ring_bytes;
	/* At least MAX_WALKED_FRAMES. */
	__u32 max_unwound_frames;
	/* The size of a struct sample with the most frames. */
	__u32 max_sample_bytes;
	__u8 follow_all;
	__u8 has_cgroups;
	/* Only tasks under chosen_cgroup are recorded. */
	__u8 one_cgroup;
	/* Else user stacks are walked by frame pointers. */
	__u8 unwinds;
	/* Samples get the frames of interpreted languages. */
	__u8 interpreters;
	/* Both running and waiting are recorded. */
	__u8 wall;
};

struct counters {
	__u64 lost_samples;
	/* Processes for which the map `followed` had no room. */
	__u64 unfollowed;
	__u64 module_loads;
};

enum sample_kind {
	SAMPLE_RUNNING,
	/* The thread leaves the CPU to wait. */
	SAMPLE_BLOCKED,
	/* The thread is back on a CPU. Only time, tid and count are set. */
	SAMPLE_RESUMED,
	/* The thread leaves the CPU, but could run on. */
	SAMPLE_PREEMPTED,
};

enum frame_layout {
	/* struct bpf_stack_build_id */
	LAYOUT_BUILD_ID,
	/* struct user_frame */
	LAYOUT_UNWOUND,
};

/* Calls of these helpers, which do not exist, become calls of kfuncs: see src/capture/btf. */
enum kfunc {
	KFUNC_UNWIND_USER_STACK = 0x7b1d0000,
	KFUNC_UNWIND_TASK_STACK,
	KFUNC_PEEK_TASK_MEMORY,
};

/* From here to END_IN_EXECVE, this is the interface of the unwinder's kfuncs. */
#define UNWIND_F_FRAMES	(1ULL << 32)

struct user_frame {
	__u64 ip, sp, offset;
	__u8 build_id[20];
	__u16 method, flags;
};

enum frame_method {
	METHOD_GUESS = 4,
};

enum frame_flag {
	FRAME_HAS_BUILD_ID = 1,
	FRAME_EXACT_IP = 2,
	FRAME_TABLES_UNREAD = 8,
};

enum stack_end {
	END_WHOLE,
	END_NO_ROOM,
	END_NOT_RESIDENT,
	END_STOPPED,
	END_GAP,
	END_BUSY,
	END_NO_RULE,
	END_BAD_TABLES,
	END_UNREADABLE,
	END_NO_REGISTERS,
	END_RAN,
	END_KERNEL_THREAD,
	END_EXITED,
	END_COMPAT,
	END_IN_EXECVE,
	/* bidprof may not trace the thread. */
	END_DENIED = 0xfffe,
	/* The stack was not unwound. */
	END_UNKNOWN = 0xffff,
};

/* InterpretedRecord in src/interpreter explains these. */
enum record_kind {
	RECORD_CALL,
	RECORD_ENTRY,
	RECORD_LOST,
	RECORD_END,
};

struct interpreted_record {
	/* The ID of a call's code, or the address of an entry. */
	__u64 value;
	__s32 bytecode_offset;
	__u32 kind;
};

struct interpreted_stack {
	struct interpreted_record records[MAX_INTERPRETED_RECORDS];
};

struct interpreter_walk {
	struct python_walk python;
};

struct sample {
	__u64 time;
	__u64 cgroup;
	__u32 pid, tid;
	__u16 source;
	__u16 kernel_bytes;
	__u8 kind;
	/* The enum frame_layout of the user frames. */
	__u8 layout;
	__u16 end;
	__u8 thread[16];
	/* How many samples this one stands for: see pacing.h. */
	__u16 count;
	__u16 interpreted_bytes;
	/* In bytes, including the frames. */
	__u32 length;
	/* Kernel addresses, followed directly by the user frames and the interpreted records. */
	__u8 frames[];
};

#define WAIT_UNKNOWN	(~0ULL)

/* What threads.h finds of one thread. */
struct thread {
	/* The time since it last ran, or WAIT_UNKNOWN. */
	__u64 waited;
	__u8 state;
	__u8 on_cpu;
	struct sample sample;
};

/*
 * head and tail count bytes. A sample never wraps around: it continues past
 * ring_bytes, and that many bytes at the start are skipped. Only bidprof writes
 * tail. The other fields are written only by the program that has set busy.
 */
struct ring {
	__u64 head;
	__u64 busy;
	/* The size of the largest stack so far, plus a margin: see get_stack(). */
	__u32 kernel_size_hint, user_size_hint;
	/* Gives tail a cache line of its own. */
	__u64 before_tail[5];
	__u64 tail;
	__u64 after_tail[7];
	struct interpreter_walk walk;
	/* ring_bytes, and max_sample_bytes more. */
	__u8 data[];
};

/* The state of one CPU in pacing.h. Times are those of CLOCK_MONOTONIC. */
struct pace {
	/* When the next sample is due if the CPU stays busy. 0 before its first interrupt. */
	__u64 due;
	__u64 idle_since;
	/* Keeps two CPUs' times out of one cache line. */
	__u64 padding[14];
};

struct module_name {
	__u8 text[64];
};

/* A kernel address as %pS prints it. */
struct symbol {
	__u8 text[640];
};
