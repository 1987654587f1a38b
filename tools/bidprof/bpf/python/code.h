/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Gives each code object an ID, and sends bidprof its name, file and line table at first
 * sight, since it may be freed before bidprof sees the sample.
 *
 * The address is no ID, as the next code object may get it. So the ID is a hash that
 * includes co_version. From 3.13 on that starts anew in each interpreter, but the names
 * are interned, so their own hashes go in too. 3.11 has neither, and there the texts
 * are hashed in every sample.
 */
#pragma once

#include "memory.h"

#define CODE_RING_BYTES		(1 << 20)
#define PART_HEADER_BYTES	offsetof(struct code_part, bytes)
#define KNOWN_CODES		16384

/* Longer texts are cut off. */
#define MAX_STRING_BYTES	1024
#define MAX_LINETABLE_BYTES	(48 << 10)
#define HASHED_LINETABLE_BYTES	512

/* These are the same in each supported version. */
#define OB_SIZE			16
#define OB_HASH			24
#define OB_SVAL			32
#define STRING_STATE		32
#define STRING_KIND(state)	((state) >> 2 & 7)
#define STRING_IS_COMPACT	0x20
#define STRING_IS_ASCII		0x40
/* This part of PyCodeObject never changes. It has co_version, and the pointers to the texts. */
#define CODE_CONSTANT_START	64
#define CODE_CONSTANT_END	144

/* Each entry is a struct code_part, without the unused bytes. */
struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, CODE_RING_BYTES);
} python_codes SEC(".maps");

/* A direct-mapped set of the IDs that have been sent. bidprof clears it before it forgets any. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, KNOWN_CODES);
	__type(key, __u32);
	__type(value, __u64);
} known_codes SEC(".maps");

static __always_inline __u64 *known_code_slot(__u64 id)
{
	__u32 key = id % KNOWN_CODES;

	return bpf_map_lookup_elem(&known_codes, &key);
}

static __always_inline void begin_texts(struct python_walk *walk, enum python_state state)
{
	walk->state = state;
	walk->part.index = 0;
	walk->part.text = TEXT_QUALNAME;
	walk->text_bytes_left = 0;
}

/* Starts to find the ID of walk->code. That is 0 if it cannot be read. */
static __always_inline void identify_code(struct python_context *context)
{
	struct python_walk *walk = context->walk;
	struct python_offsets *offsets = &walk->process.offsets;
	__u64 id = hash_word(walk->salt, walk->code);

	walk->part.code_id = 0;
	if (!read_memory(context, &walk->copy, CODE_CONSTANT_END, walk->code))
		return;
	walk->bytecode_bytes = 2 * copied_word(walk, OB_SIZE);
	walk->part.first_line = walk->copy.ints[offsets->firstlineno / 4];
	walk->texts[TEXT_QUALNAME] = copied_word(walk, offsets->qualname);
	walk->texts[TEXT_FILENAME] = copied_word(walk, offsets->filename);
	walk->texts[TEXT_LINETABLE] = copied_word(walk, offsets->linetable);
#pragma unroll
	for (int offset = CODE_CONSTANT_START; offset < CODE_CONSTANT_END; offset += 8)
		id = hash_word(id, copied_word(walk, offset));
#pragma unroll
	for (int text = 0; text < CODE_TEXTS; text++)
		id = hash_word(id, read_word(context, walk->texts[text] + OB_HASH));
	walk->part.code_id = id;
	if (!offsets->has_versions)
		begin_texts(walk, HASH_CODE);
}

/* Finds the bytes of the next str or bytes object. */
static __always_inline bool open_text(struct python_context *context)
{
	struct python_walk *walk = context->walk;
	struct python_offsets *offsets = &walk->process.offsets;
	__u64 text = walk->part.text, size, limit;
	__u8 state;

	if (text >= CODE_TEXTS)
		return false;
	walk->text = walk->texts[text];
	if (!read_memory(context, &walk->copy, STRING_STATE + 1, walk->text))
		return false;
	size = copied_word(walk, OB_SIZE);
	state = walk->copy.bytes[STRING_STATE];
	if (walk->part.text == TEXT_LINETABLE) {
		walk->text += OB_SVAL;
		limit = walk->state == HASH_CODE ? HASHED_LINETABLE_BYTES : MAX_LINETABLE_BYTES;
	} else if (state & STRING_IS_COMPACT) {
		walk->text += state & STRING_IS_ASCII ? offsets->ascii_data : offsets->compact_data;
		walk->part.kind = STRING_KIND(state);
		size *= STRING_KIND(state);
		limit = MAX_STRING_BYTES;
	} else {
		return false;
	}
	if (walk->state == HASH_CODE)
		walk->part.code_id = hash_word(walk->part.code_id, size);
	walk->text_bytes_left = size < limit ? size : limit;
	return true;
}

/* Copies the next part of the texts to walk->part. Returns its size, or -1. */
static __always_inline __s64 read_part(struct python_context *context)
{
	struct python_walk *walk = context->walk;
	__u64 size;

	if (!walk->text_bytes_left && !open_text(context))
		return -1;
	size = walk->text_bytes_left;
	if (size > CODE_PART_BYTES)
		size = CODE_PART_BYTES;
	if (!read_memory(context, walk->part.bytes, size, walk->text))
		return -1;
	walk->text += size;
	walk->text_bytes_left -= size;
	walk->part.is_last = !walk->text_bytes_left && walk->part.text == TEXT_LINETABLE;
	return size;
}

/* Inlined, its loop would make the verifier go over the whole step once more. */
static __noinline __u64 hash_part(struct code_part *part)
{
	__u64 *words = (void *)part->bytes, id = part->code_id;

#pragma unroll 4
	for (int i = 0; i < CODE_PART_BYTES / 8; i++)
		id = hash_word(id, words[i]);
	return id;
}

/* One step in the states HASH_CODE and SEND_CODE. */
static __always_inline void next_code_part(struct python_context *context)
{
	struct python_walk *walk = context->walk;
	struct code_part *part = &walk->part;
	__u64 size;

	__builtin_memset(part->bytes, 0, sizeof(part->bytes));
	size = read_part(context);
	barrier_var(size);
	if (size > CODE_PART_BYTES) {
		part->code_id = 0;
		walk->state = walk->state == HASH_CODE ? ADD_CALL : NEXT_FRAME;
	} else if (walk->state == HASH_CODE) {
		part->code_id = hash_part(part);
		if (part->is_last)
			walk->state = ADD_CALL;
	} else if (walk->budget <= 0 ||
		   bpf_ringbuf_output(&python_codes, part, PART_HEADER_BYTES + size, BPF_RB_NO_WAKEUP)) {
		walk->state = NEXT_FRAME;
	} else {
		walk->budget -= BPF_RINGBUF_HDR_SZ + PART_HEADER_BYTES + size;
		if (part->is_last) {
			__u64 *slot = known_code_slot(part->code_id);

			if (slot)
				*slot = part->code_id;
			walk->state = NEXT_FRAME;
		}
	}
	part->index++;
	part->text += !walk->text_bytes_left;
}
