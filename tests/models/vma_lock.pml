/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Holding a VMA from any context: its read lock, the slot and the deferred release.
 *
 * One CPU runs a task that looks up an address, with interrupts on or off. Its
 * irq_work may come whenever they are on, and two NMIs, each with a lookup of
 * its own, between any two steps of the task or of the work. On another CPU a
 * writer unmaps the VMA, whose memory then becomes a VMA of this process or of
 * another one, which is unmapped in turn. The other process then exits.
 *
 * The code is in rust/kernel/deferred.rs, rust/kernel/mm/{vma_lock,nowait}.rs and,
 * from vma_try_get_read() on, in mm/mmap_lock.c.
 *
 * Checked:
 *   wrong_frame     the file named is not the one mapped at the address
 *   unsafe_wake     a wake-up where the run queue's lock may be held already
 *   use_after_free  an mm is grabbed or woken after it was freed
 *   crowded_out     an NMI is refused for the sake of the code it interrupted
 *   leak            a reference, lock or slot is still held at the end
 *   and that the writer never sleeps for ever (an invalid end state).
 *
 * Memory ordering assumed:
 *   - Atomic read-modify-writes are single steps; a CPU sees its own accesses in
 *     program order, from every context.
 *   - The get's acquire and the put's release each order one pair of accesses.
 *     Without one, that pair may happen either way round.
 *   - The writer's side, rcuwait and the rwsem are the kernel's own, and are
 *     taken to be sequentially consistent, as is all else.
 *   - RCU keeps the memory a VMA (SLAB_TYPESAFE_BY_RCU), but not the same one.
 *
 * Left out: the maple tree, which here gives a pointer that may go stale at
 * once; the softirq and hardirq levels, which act as the task does; and the exit
 * of our own process, which the same mmgrab() covers.
 */

#define STEP_CHECK_SLOT		1
#define STEP_SLOT_PER_LEVEL	2
#define STEP_REFUSE_DETACHED	3
#define STEP_REFUSE_EXCLUDED	4
#define STEP_GET_ACQUIRE	5
#define STEP_CHECK_MM		6
#define STEP_CHECK_WRITE_LOCK	7
#define STEP_CHECK_RANGE	8
#define STEP_PUT_RELEASE	9
#define STEP_PUT_IS_CMPXCHG	10
#define STEP_DEFER_WAKING_PUT	11
#define STEP_MMGRAB		12
#define STEP_QUEUE_WORK		13
#define STEP_WORK_WAKES		14
#define STEP_MMDROP		15
#define STEP_EMPTY_BEFORE_FREE	16
#define STEP_FREE_SLOT		17
#define STEP_DEFER_UNLOCK	18
#define STEP_WORK_UNLOCKS	19
#define STEP_CHECK_VACANCY	20

#include "removal.h"

#define OURS 0
#define OTHER 1
#define NO_FILE 0
#define TASK 0
#define NMI 1

/* The one piece of VMA memory. Being attached counts as a reference. */
byte refcount = 1;
bool readers_excluded, write_locked;
bit vma_mm = OURS;
bool covers_address = true;
byte vma_file = 1;

/* What our process has at the address: the truth. */
byte mapped_file = 1;
bool in_tree = true;

byte mm_count[2] = 1;
byte mmap_readers;
bool mmap_writer, writer_asleep;

mtype = { NOTHING, VMA, MMAP_LOCK };
typedef Slot {
	bool reserved, queued;
	mtype holds = NOTHING;
	bit mm, owner
}
Slot slots[2];

bool interrupts_off, in_work, in_nmi;
byte running = 4;

bool wrong_frame, unsafe_wake, use_after_free, crowded_out, leak;

#define would_wake (readers_excluded && refcount <= 2)
#define slot slots[kept(STEP_SLOT_PER_LEVEL) * level]

inline wake_writer(mm)
{
	atomic {
		forbid(use_after_free, mm_count[mm] == 0);
		forbid(unsafe_wake, in_nmi || interrupts_off);
		writer_asleep = writer_asleep && mm != vma_mm
	}
}

inline mmap_read_unlock()
{
	atomic {
		forbid(unsafe_wake, in_nmi || interrupts_off);
		mmap_readers--
	}
}

inline name_file()
{
	forbid(wrong_frame, vma_file != mapped_file)
}

inline defer(what, its_mm)
{
	atomic {
		forbid(use_after_free, mm_count[its_mm] == 0);
		mm_count[its_mm] = mm_count[its_mm] + kept(STEP_MMGRAB)
	}
	d_step { slot.holds = what; slot.mm = its_mm; deferred = true }
}

/* Drops its read lock, unless that would wake a writer: then the slot takes it. */
inline put_vma()
{
	if
	:: atomic { !would_wake && kept(STEP_PUT_IS_CMPXCHG) -> refcount-- }
	:: !would_wake && !kept(STEP_PUT_IS_CMPXCHG) -> refcount--
	:: would_wake && !kept(STEP_DEFER_WAKING_PUT) -> refcount--; wake_writer(vma_mm)
	:: would_wake && kept(STEP_DEFER_WAKING_PUT) -> defer(VMA, vma_mm)
	fi
}

inline pin_and_name()
{
	atomic {
		if
		:: !kept(STEP_GET_ACQUIRE) -> seen_unlocked = !write_locked
		:: true
		fi
	}
	if
	:: atomic {
		(refcount > 0 || !kept(STEP_REFUSE_DETACHED)) &&
		(!readers_excluded || !kept(STEP_REFUSE_EXCLUDED)) -> refcount++
	   }
		/* Another mm's sequence count says nothing about this VMA's lock. */
		if
		:: (vma_mm == OURS || !kept(STEP_CHECK_MM)) ->
			if
			:: vma_mm != OURS || !write_locked || seen_unlocked ||
			   !kept(STEP_CHECK_WRITE_LOCK) ->
				named = covers_address || !kept(STEP_CHECK_RANGE)
			:: else
			fi
		:: else
		fi;
		if
		:: named -> name_file(); put_vma()
		:: named && !kept(STEP_PUT_RELEASE) -> put_vma(); name_file()
		:: else -> put_vma()
		fi
	:: (refcount == 0 && kept(STEP_REFUSE_DETACHED)) ||
	   (readers_excluded && kept(STEP_REFUSE_EXCLUDED))
	fi
}

inline lock_and_name()
{
	if
	:: atomic { !mmap_writer -> mmap_readers++ }
		if
		:: in_tree -> name_file()
		:: else
		fi;
		if
		:: (in_nmi || interrupts_off) && kept(STEP_DEFER_UNLOCK) -> defer(MMAP_LOCK, OURS)
		:: else -> mmap_read_unlock()
		fi
	:: mmap_writer
	fi
}

inline lookup()
{
	if
	:: d_step {
		!slot.reserved || !kept(STEP_CHECK_SLOT);
		slot.reserved = true;
		slot.owner = level
	   }
		if
		:: in_tree -> pin_and_name()
		:: true /* a hole, a dead tree node, or vma_lock is 0 */
		fi;
		if
		:: !named && (!deferred || !kept(STEP_CHECK_VACANCY)) -> lock_and_name()
		:: else
		fi;
		d_step {
			slot.reserved = slot.reserved && deferred;
			slot.queued = slot.queued || (deferred && kept(STEP_QUEUE_WORK));
			named = false;
			deferred = false;
			seen_unlocked = false
		}
	:: atomic {
		slot.reserved && kept(STEP_CHECK_SLOT);
		forbid(crowded_out, slot.owner != level)
	   }
	fi
}

proctype task() provided (!in_work && !in_nmi)
{
	bit level = TASK;
	bool named, deferred, seen_unlocked;

	if
	:: interrupts_off = true
	:: true
	fi;
	lookup();
	d_step { interrupts_off = false; running-- }
}

proctype nmi()
{
	bit level = NMI;
	bool named, deferred, seen_unlocked;

	atomic { !in_nmi -> in_nmi = true }
	lookup();
	d_step { in_nmi = false; running-- }
}

proctype irq_work() provided (!interrupts_off && !in_nmi)
{
	bit level, mm, wakes;
	mtype taken;

end:
	do
	:: atomic {
		slots[TASK].queued || slots[NMI].queued;
		if
		:: slots[TASK].queued -> level = TASK
		:: slots[NMI].queued -> level = NMI
		fi;
		slots[level].queued = false;
		in_work = true
	   }
		slots[level].reserved = slots[level].reserved && kept(STEP_EMPTY_BEFORE_FREE);
		d_step {
			taken = slots[level].holds;
			mm = slots[level].mm;
			slots[level].holds = NOTHING;
			slots[level].mm = 0
		}
		if
		:: taken == VMA ->
			d_step { wakes = would_wake; refcount-- }
			if
			:: wakes && kept(STEP_WORK_WAKES) -> wake_writer(mm)
			:: else
			fi
		:: taken == MMAP_LOCK && kept(STEP_WORK_UNLOCKS) -> mmap_read_unlock()
		:: else
		fi;
		mm_count[mm] = mm_count[mm] -
			       (taken != NOTHING && kept(STEP_MMGRAB) && kept(STEP_MMDROP));
		d_step {
			if
			:: kept(STEP_FREE_SLOT) && kept(STEP_EMPTY_BEFORE_FREE) ->
				slots[level].reserved = false
			:: else
			fi;
			in_work = false;
			level = 0; mm = 0; wakes = 0; taken = 0
		}
	od
}

/* __vma_start_exclude_readers(): sleeps until woken, then looks again. */
inline exclude_readers(target)
{
	readers_excluded = true;
	do
	:: atomic { refcount == target -> break }
	:: atomic { refcount != target -> writer_asleep = true }
		!writer_asleep
	od
}

inline mmap_write_lock(mm)
{
	atomic { mm == OTHER || mmap_readers == 0 -> mmap_writer = (mm == OURS) }
}

inline mmap_write_unlock()
{
	write_locked = false;
	mmap_writer = false
}

inline unmap()
{
	mmap_write_lock(vma_mm);
	exclude_readers(1);
	write_locked = true;
	readers_excluded = false;
	d_step { in_tree = false; mapped_file = NO_FILE }

	/* vma_mark_detached() */
	refcount--;
	if
	:: atomic { refcount > 0 -> readers_excluded = true }
		exclude_readers(0);
		readers_excluded = false
	:: refcount == 0
	fi;
	mmap_write_unlock()
}

inline map(mm, at_address)
{
	mmap_write_lock(mm);
	d_step { vma_mm = mm; covers_address = at_address; vma_file = 2; write_locked = true }
	refcount = 1;
	d_step {
		in_tree = (mm == OURS && at_address);
		mapped_file = (in_tree -> vma_file : NO_FILE)
	}
	mmap_write_unlock()
}

proctype writer()
{
	unmap();
	if
	:: map(OURS, true)
	:: map(OURS, false)
	:: map(OTHER, true)
	fi;
	unmap();
	d_step { mm_count[OTHER]--; running-- }
}

init {
	atomic {
		choose_removal();
		run task();
		run nmi();
		run nmi();
		run irq_work();
		run writer()
	}
	timeout && running == 0;
	forbid(leak, refcount || mmap_readers || mm_count[OURS] != 1 || mm_count[OTHER] ||
		     slots[TASK].reserved || slots[NMI].reserved)
}
