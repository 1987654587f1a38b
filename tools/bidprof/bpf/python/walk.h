/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Walks a thread's Python frames, in each of its interpreters.
 *
 * The walk is one loop of small steps, so one number bounds its time, whatever lists
 * and strings the process has forged.
 */
#pragma once

#include "../rings.h"
#include "code.h"

/* A step reads one thread state, one frame, or one part of a code object's texts. */
#define MAX_STEPS		4096
#define MAX_REMOTE_STEPS	16384
/* The bytes of new code objects that one walk sends. The rest wait for another sample. */
#define CODE_BUDGET		(64 << 10)
/* Once their ring is half full, so that one process leaves room for the others. */
#define SMALL_CODE_BUDGET	(2 << 10)
/* Leaves room for a gap, an entry, and the record that ends the stack. */
#define MAX_CALLS		(MAX_INTERPRETED_RECORDS - 3)
#define CACHED_THREADS		8192

/* These are the same in each supported version that has them. */
#define FRAME_BYTES_READ	80
#define FIRST_ENTRY_OWNER	3
#define STACKREF_TAG_BITS	3

/* The key is a process ID. A stale entry is harmless: it leads to no thread state. */
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 4096);
	__type(key, __u32);
	__type(value, struct python_process);
} python_processes SEC(".maps");

/* Where a thread's state was last seen. Each entry is only a hint. */
__u64 python_threads[CACHED_THREADS];

static __always_inline __u64 *cached_thread(struct python_walk *walk, __u64 tid)
{
	return &python_threads[(hash_word(walk->salt, walk->interpreter) + tid) % CACHED_THREADS];
}

static __always_inline void add_record(struct python_context *context, enum record_kind kind,
				       __u64 value)
{
	struct python_walk *walk = context->walk;
	struct interpreted_record *record;
	__u64 index = walk->count;

	barrier_var(index);
	if (index >= MAX_INTERPRETED_RECORDS)
		return;
	walk->count++;
	record = &context->stack->records[index];
	record->value = value;
	record->bytecode_offset = walk->bytecode_offset;
	record->kind = kind;
}

static __always_inline void next_interpreter(struct python_context *context)
{
	struct python_walk *walk = context->walk;
	__u64 link = walk->process.interpreters_head;

	if (walk->interpreter)
		link = walk->interpreter + walk->process.offsets.next_interpreter;
	walk->interpreter = read_word(context, link);
	walk->thread = *cached_thread(walk, walk->tid);
	walk->state = walk->interpreter ? CHECK_CACHED_THREAD : FINISHED;
}

/* In a _PyCFrame, previous comes right after current_frame. */
static __always_inline __u64 outer_cframe(struct python_context *context)
{
	struct python_walk *walk = context->walk;

	return read_word(context, walk->cframe + walk->process.offsets.current_frame + 8);
}

/* Whether walk->thread is this thread's state, and has a frame. Sets walk->frame. */
static __always_inline bool is_own_thread(struct python_context *context)
{
	struct python_walk *walk = context->walk;
	struct python_offsets *offsets = &walk->process.offsets;
	__u64 tid, outer;

	if (!walk->thread)
		return false;
	tid = read_word(context, walk->thread + offsets->native_thread_id);
	if (walk->state == CHECK_LISTED_THREAD)
		*cached_thread(walk, tid) = walk->thread;
	if (tid != walk->tid || read_word(context, walk->thread + offsets->interp) != walk->interpreter)
		return false;
	walk->cframe = walk->thread;
	walk->outer_frame = 0;
	if (offsets->cframe) {
		walk->cframe = read_word(context, walk->thread + offsets->cframe);
		walk->first_cframe = walk->cframe;
		walk->first_record = walk->count;
		outer = outer_cframe(context);
		if (outer)
			walk->outer_frame = read_word(context, outer + offsets->current_frame);
	}
	walk->frame = read_word(context, walk->cframe + offsets->current_frame);
	return walk->frame || walk->outer_frame;
}

static __always_inline void check_thread(struct python_context *context)
{
	struct python_walk *walk = context->walk;
	struct python_offsets *offsets = &walk->process.offsets;
	__u64 link = walk->thread + offsets->next_thread;

	if (is_own_thread(context)) {
		walk->state = NEXT_FRAME;
		return;
	}
	if (walk->state == CHECK_CACHED_THREAD)
		link = walk->interpreter + offsets->threads_head;
	walk->thread = read_word(context, link);
	walk->state = walk->thread ? CHECK_LISTED_THREAD : NEXT_INTERPRETER;
}

/*
 * In 3.11 and 3.12, the evaluator links its _PyCFrame before it sets the frame in it. So the
 * innermost calls count only if they lead to the frame that the next _PyCFrame has.
 */
static __always_inline void check_first_run(struct python_context *context)
{
	struct python_walk *walk = context->walk;

	if (!walk->entry || walk->frame != walk->outer_frame) {
		walk->count = walk->first_record;
		add_record(context, RECORD_CALL, 0);
		walk->entry = walk->first_cframe;
		walk->frame = walk->outer_frame;
	}
	walk->first_cframe = 0;
}

/*
 * Each call of the evaluator keeps something on the C stack that follows its frames:
 * an entry frame, or in 3.11 a _PyCFrame.
 */
static __always_inline void next_frame(struct python_context *context)
{
	struct python_walk *walk = context->walk;
	struct python_offsets *offsets = &walk->process.offsets;
	__u64 frame, code;

	if (walk->first_cframe && (walk->entry || !walk->frame))
		check_first_run(context);
	frame = walk->frame;
	if (walk->entry) {
		add_record(context, RECORD_ENTRY, walk->entry);
		walk->entry = 0;
		if (offsets->is_entry)
			walk->cframe = outer_cframe(context);
		return;
	}
	if (!frame) {
		walk->state = NEXT_INTERPRETER;
		return;
	}
	if (!read_memory(context, &walk->copy, FRAME_BYTES_READ, frame)) {
		add_record(context, RECORD_LOST, 0);
		*cached_thread(walk, walk->tid) = 0;
		walk->frame = 0;
		return;
	}
	walk->frame = copied_word(walk, offsets->previous);
	if (walk->copy.bytes[offsets->owner] >= FIRST_ENTRY_OWNER) {
		walk->entry = frame;
		return;
	}
	if (offsets->is_entry && walk->copy.bytes[offsets->is_entry])
		walk->entry = walk->cframe;
	/* Past the limit, one gap stands for the calls, but their entry is still needed. */
	if (walk->count >= MAX_CALLS) {
		if (!walk->is_too_deep)
			add_record(context, RECORD_CALL, 0);
		walk->is_too_deep = true;
		return;
	}
	code = copied_word(walk, offsets->executable) & ~STACKREF_TAG_BITS;
	walk->bytecode_offset = copied_word(walk, offsets->instr_ptr) - code - offsets->code_adaptive;
	walk->state = ADD_CALL;
	if (code != walk->code) {
		walk->code = code;
		identify_code(context);
	}
}

static __always_inline void add_call(struct python_context *context)
{
	struct python_walk *walk = context->walk;
	__u64 id = walk->part.code_id, *known = known_code_slot(id);

	/* Before its first instruction, a frame of 3.11 or 3.12 points just before its bytecode. */
	if ((__u64)(walk->bytecode_offset + 2) >= walk->bytecode_bytes + 2ULL)
		id = 0;
	add_record(context, RECORD_CALL, id);
	walk->state = NEXT_FRAME;
	if (id && known && *known != id)
		begin_texts(walk, SEND_CODE);
}

/* Returns 1 to end the walk. */
static __always_inline long step(struct python_context *context)
{
	struct python_walk *walk = context->walk;

	switch (walk->state) {
	case NEXT_INTERPRETER:
		next_interpreter(context);
		break;
	case CHECK_CACHED_THREAD:
	case CHECK_LISTED_THREAD:
		check_thread(context);
		break;
	case NEXT_FRAME:
		if (walk->count >= MAX_INTERPRETED_RECORDS - 1)
			return 1;
		next_frame(context);
		break;
	case HASH_CODE:
	case SEND_CODE:
		next_code_part(context);
		break;
	case ADD_CALL:
		add_call(context);
		break;
	default:
		return 1;
	}
	return 0;
}

static long remote_python_step(__u64 index, struct python_context *context)
{
	return step(context);
}

/* The constant NULL leaves out the calls that can sleep, which the verifier would refuse. */
static long own_python_step(__u64 index, struct python_context *context)
{
	return step(&(struct python_context){ context->walk, context->stack, NULL, NULL });
}

static __always_inline struct python_process *python_process_of(struct task_struct *task)
{
	struct task_struct *parent = task->real_parent;
	struct python_process *process;
	__u32 pid = pid_of(task);

	process = bpf_map_lookup_elem(&python_processes, &pid);
	if (process || task->self_exec_id != parent->self_exec_id)
		return process;
	/* bidprof may not have seen the fork yet. */
	pid = pid_of(parent);
	return bpf_map_lookup_elem(&python_processes, &pid);
}

/* Returns the number of records, which is 0 unless the task is known to run Python. */
static __always_inline __u32 walk_python(struct python_context *context)
{
	struct task_struct *task = context->task;
	struct python_process *process = python_process_of(task);
	struct python_walk *walk = context->walk;
	bool is_remote = context->seq;
	__u64 unread, salt;

	if (!process)
		return 0;
	unread = bpf_ringbuf_query(&python_codes, BPF_RB_AVAIL_DATA);
	if (unread > CODE_RING_BYTES / 4)
		wake_recorder();
	salt = hash_word(settings.secret, task->group_leader->start_time);
	walk->salt = hash_word(hash_word(salt, task->tgid), task->self_exec_id);
	walk->process = *process;
	walk->tid = own_tid_of(task);
	walk->budget = unread > CODE_RING_BYTES / 2 ? SMALL_CODE_BUDGET : CODE_BUDGET;
	if (is_remote)
		walk->budget = CODE_RING_BYTES / 2;
	walk->count = 0;
	walk->is_too_deep = false;
	walk->interpreter = 0;
	walk->entry = 0;
	walk->first_cframe = 0;
	walk->code = 0;
	walk->part.code_id = 0;
	walk->state = NEXT_INTERPRETER;

	if (is_remote)
		bpf_loop(MAX_REMOTE_STEPS, remote_python_step, context, 0);
	else
		bpf_loop(MAX_STEPS, own_python_step, context, 0);
	add_record(context, walk->state == FINISHED ? RECORD_END : RECORD_LOST, 0);
	return walk->count;
}
