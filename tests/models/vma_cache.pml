/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Answers that a CPU caches from one stack to the next.
 *
 * One address of one file is looked up by a task, and by an NMI that interrupts
 * it. Meanwhile other CPUs change the mapping, fill the cache, write to the file,
 * empty the cache and fail a writeback. Between two stacks, a new mm may take
 * the old one's place.
 *
 * The code is in kernel/user_stack/: vma/{cache,locator}.rs, content/version.rs
 * and build_id/cache.rs.
 *
 * Checked:
 *   old_mapping  a frame has a mapping that was gone before its lookup began
 *   old_content  the same for the file's ID
 *
 * Assumed:
 *   - Everything is sequentially consistent. The steps named *_FIRST and
 *     RAISE_AFTER_REMOVAL stand for the barriers that keep those pairs in order.
 *   - A locked VMA shows the mapping of that moment (vma_lock.pml), and an entry is
 *     made only while the file has no writer (cache.pml).
 *   - mm_lock_seq takes longer to wrap round than an answer lasts. The serial
 *     number and the generation do not wrap.
 *
 * Left out: more addresses than one, since each answer stands alone, and the
 * vDSO and anonymous memory, which depend on the mapping only. One run changes
 * either the mapping or the file, because the two have separate checks.
 */

#define STEP_CHECK_SERIAL		1
#define STEP_CHECK_SEQUENCE		2
#define STEP_REFUSE_ODD			3
#define STEP_EXPIRE			4
#define STEP_CHECK_GENERATION		5
#define STEP_SEQUENCE_FIRST		6
#define STEP_GENERATION_FIRST		7
#define STEP_FORGET_PARSED		8
#define STEP_MEMORY_PER_LEVEL		9
#define STEP_WRITER_RAISES		10
#define STEP_RAISE_AFTER_REMOVAL	11
#define STEP_RAISE_WITHOUT_ENTRY	12
#define STEP_CHECK_DIVERGED		13
#define STEP_FAILURE_RAISES		14
#define STEP_DIVERGED_FIRST		15

#include "removal.h"

#define NONE 0
#define SEQUENCE_WRAP 4

/* Each change makes a higher number, so a lower one is out of date. */
byte mapping = 1, content = 1;

byte serial, sequence, clock;

byte entry = 1, generation, writers;
bool table_locked, diverged;

typedef Memory {
	byte of_serial, of_sequence, of_clock, of_generation;
	byte known_mapping, known_content
};
Memory memories[2];
bool in_nmi;

bool old_mapping, old_content;

#define HIT (entry != NONE && !(diverged && kept(STEP_CHECK_DIVERGED)))
#define SAME(step, a, b) (a == b || !kept(step))

inline look_up(memory)
{
	d_step {
		first_mapping = mapping;
		first_content = content;
		stands = SAME(STEP_CHECK_SERIAL, memory.of_serial, serial) &&
			 SAME(STEP_CHECK_SEQUENCE, memory.of_sequence, sequence) &&
			 (sequence % 2 == 0 || !kept(STEP_REFUSE_ODD)) &&
			 SAME(STEP_EXPIRE, memory.of_clock, clock);
		memory.of_serial = serial;
		memory.of_sequence = sequence;
		memory.of_clock = clock
	}
	d_step {
		stands = stands && SAME(STEP_CHECK_GENERATION, memory.of_generation, generation);
		memory.of_generation = generation
	}

	if
	:: d_step {
		stands && memory.known_mapping != NONE;
		got_mapping = memory.known_mapping;
		got_content = memory.known_content
	}
	:: d_step {
		!stands || memory.known_mapping == NONE;
		memory.known_mapping = NONE;
		memory.known_content = NONE;
		got_mapping = mapping
	}
		d_step {
			lasts = HIT || !kept(STEP_FORGET_PARSED);
			got_content = (HIT -> entry : content)
		}
		d_step {
			/* A number that is read again later is as good as not read first. */
			memory.of_sequence =
				(kept(STEP_SEQUENCE_FIRST) -> memory.of_sequence : sequence);
			memory.of_generation =
				(kept(STEP_GENERATION_FIRST) -> memory.of_generation : generation);
			memory.known_mapping = (lasts -> got_mapping : NONE);
			memory.known_content = (lasts -> got_content : NONE)
		}
	fi;

	atomic {
		forbid(old_mapping, got_mapping < first_mapping);
		forbid(old_content, got_content < first_content);
		first_mapping = 0; first_content = 0; got_mapping = 0; got_content = 0;
		stands = false; lasts = false
	}
}

proctype task() provided (!in_nmi)
{
	byte first_mapping, first_content, got_mapping, got_content;
	bool stands, lasts;

	look_up(memories[0]);
	if
	:: d_step { sequence % 2 == 0; serial++; sequence = 0; mapping++ }
	:: true
	fi;
	look_up(memories[0])
}

proctype nmi()
{
	byte first_mapping, first_content, got_mapping, got_content;
	bool stands, lasts;

	in_nmi = true;
	look_up(memories[kept(STEP_MEMORY_PER_LEVEL)]);
	in_nmi = false
}

inline change_mapping()
{
	sequence++;
	mapping++;
	d_step {
		sequence = (sequence + 1) % SEQUENCE_WRAP;
		clock = clock + (sequence == 0)
	}
}

proctype mapper()
{
	change_mapping();
	change_mapping()
}

proctype filler()
{
end:
	d_step { writers == 0 && !table_locked; entry = content }
}

/* Lookups take no lock, so they see the removal and the new generation one by one. */
inline remove_entry(should_raise)
{
	d_step {
		!table_locked;
		table_locked = true;
		raises = (entry != NONE || kept(STEP_RAISE_WITHOUT_ENTRY)) && should_raise;
		generation = generation + (raises && !kept(STEP_RAISE_AFTER_REMOVAL))
	}
	d_step {
		entry = NONE;
		table_locked = false
	}
	d_step {
		generation = generation + (raises && kept(STEP_RAISE_AFTER_REMOVAL));
		raises = false
	}
}

proctype writer()
{
	bool raises;

	writers++;
	remove_entry(kept(STEP_WRITER_RAISES));
	d_step { content++; writers-- }
}

proctype sysctl()
{
	bool raises;

	/* The kernel raises it here too, but only so that the switch takes effect at once. */
	remove_entry(false)
}

/* An interrupt cannot remove the entry. Evicting the page then changes the content. */
proctype failed_writeback()
{
	diverged = kept(STEP_DIVERGED_FIRST);
	generation = generation + kept(STEP_FAILURE_RAISES);
	diverged = true;
	content++
}

init {
	atomic {
		choose_removal();
		run task();
		run nmi();
		if
		:: run mapper()
		:: run filler(); run failed_writeback()
		:: run filler(); run writer(); run sysctl()
		fi
	}
}
