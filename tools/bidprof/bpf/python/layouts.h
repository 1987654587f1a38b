/* SPDX-License-Identifier: GPL-2.0 */
/* The types that these headers share with src/interpreter/python. */
#pragma once

#include <linux/types.h>

#define CODE_PART_BYTES		256

/* Offsets in CPython's structs, each named after its field. */
struct python_offsets {
	/* In PyInterpreterState. */
	__u16 next_interpreter, threads_head;
	/* In PyThreadState. Before 3.13, current_frame is in the _PyCFrame that cframe points to. */
	__u8 next_thread, interp, native_thread_id, current_frame, cframe;
	/* In _PyInterpreterFrame. Only 3.11 has is_entry. */
	__u8 previous, executable, instr_ptr, owner, is_entry;
	/* In PyCodeObject. */
	__u8 firstlineno, filename, qualname, linetable, code_adaptive;
	/* Where the characters start in a compact string that is ASCII, and in one that is not. */
	__u8 ascii_data, compact_data;
	/* Whether code objects have co_version, which differs for each one in an interpreter. */
	__u8 has_versions;
	__u8 padding[2];
};

struct python_process {
	/* The address of _PyRuntime.interpreters.head. */
	__u64 interpreters_head;
	struct python_offsets offsets;
};

enum code_text {
	TEXT_QUALNAME,
	TEXT_FILENAME,
	TEXT_LINETABLE,
	CODE_TEXTS,
};

/* The texts of a code object are sent in their order, in parts. */
struct code_part {
	__u64 code_id;
	__u32 first_line;
	__u16 index;
	__u8 text;
	/* The bytes in a character: 1, 2 or 4. */
	__u8 kind;
	__u64 is_last;
	__u8 bytes[CODE_PART_BYTES];
};

/* The state of one walk. It is in a map, where the verifier need not track it. */
struct python_walk {
	struct python_process process;
	/* Differs for each program that each process runs. */
	__u64 salt;
	/* The thread's ID in its own PID namespace. */
	__u32 tid;
	__u32 state;
	/* The number of records so far, and of bytes of new code objects that may still be sent. */
	__u32 count;
	__s32 budget;
	__u64 is_too_deep;
	/* The process's addresses of what is being read, or comes next. */
	__u64 interpreter, thread, cframe, entry, frame, code;
	/* See check_first_run(). */
	__u64 first_cframe, outer_frame, first_record;
	__u64 texts[CODE_TEXTS];
	__u64 text;
	__u32 text_bytes_left;
	__u32 bytecode_bytes;
	__s64 bytecode_offset;
	struct code_part part;
	/* A copy of a frame or of an object's header. Any __u8 offset lies in it. */
	union {
		__u8 bytes[256];
		__u32 ints[256 / 4];
		__u64 words[256 / 8];
	} copy;
};
