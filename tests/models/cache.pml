/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The build ID cache: filling, invalidation, inode destruction and the sysctl.
 *
 * One inode address, with two fillers, two writers and a reader. When nobody
 * holds the inode, it may be destroyed and its address given to another file.
 *
 * The code is in kernel/user_stack/build_id/cache.rs, rust/kernel/sync/rcu_table.rs and
 * get_write_access().
 *
 * Checked:
 *   stale        a hit is not the ID that the file has at that moment
 *   left_behind  an entry outlives the sysctl being cleared
 *
 * Memory ordering assumed:
 *   - Stores reach all other CPUs at once, as on x86 and arm64.
 *   - What is done under the stripe lock is one step. Taking or dropping that
 *     lock is not a full barrier.
 *   - A filler's store of the inode's bit waits in a store buffer, until its
 *     smp_mb() or until it publishes.
 *   - The other three orderings (the writer's barrier, its release and the
 *     filler's acquire) each order one pair of accesses. Without one, that pair
 *     may happen either way round.
 *   - All else is sequentially consistent.
 *
 * Left out: freeing entries by RCU, generations wrapping round, and other
 * inodes of the stripe, which can only make a fill fail.
 */

#define STEP_SET_BIT			1
#define STEP_TICKET_BEFORE_WRITECOUNT	2
#define STEP_TICKET_BEFORE_SYSCTL	3
#define STEP_CHECK_SYSCTL		4
#define STEP_FILLER_BARRIER		5
#define STEP_CHECK_WRITECOUNT		6
#define STEP_FILLER_ACQUIRE		7
#define STEP_CHECK_TICKET		8
#define STEP_FILLER_HOLDS_INODE		9
#define STEP_WRITER_BARRIER		10
#define STEP_WRITER_BUMPS		11
#define STEP_WRITER_REMOVES		12
#define STEP_WRITER_RELEASE		13
#define STEP_BIT_IS_STICKY		14
#define STEP_DESTROY_REMOVES		15
#define STEP_SYSCTL_FLAG_FIRST		16
#define STEP_SYSCTL_BUMPS		17
#define STEP_SYSCTL_EMPTIES		18

#include "removal.h"

#define NO_ENTRY 0

/* The inode. Each write, and each new file, makes a new ID. */
byte file_id = 1;
bool may_have_entry;
byte writecount;
byte references;

/* The table. */
byte entry = NO_ENTRY;
byte generation;
bool cache_on = true;

bool stale, left_behind;

inline drain_store_buffer()
{
	may_have_entry = may_have_entry || bit_buffered;
	bit_buffered = false
}

/* A buffered store may also become visible by itself. */
inline maybe_drain_store_buffer()
{
	atomic {
		if
		:: bit_buffered -> drain_store_buffer()
		:: true
		fi
	}
}

proctype filler()
{
	bool bit_buffered, parsed_early;
	byte ticket, parsed;

	references = references + kept(STEP_FILLER_HOLDS_INODE);
	bit_buffered = kept(STEP_SET_BIT) && !may_have_entry;
	maybe_drain_store_buffer();

	/* A ticket that is taken again later is as good as not taken here. */
	ticket = generation;
	atomic {
		if
		:: kept(STEP_FILLER_BARRIER) -> drain_store_buffer()
		:: else
		fi
	}
	atomic {
		if
		:: !cache_on && kept(STEP_CHECK_SYSCTL) -> goto out
		:: else
		fi
	}
	ticket = (kept(STEP_TICKET_BEFORE_SYSCTL) -> ticket : generation);

	atomic {
		if
		:: !kept(STEP_FILLER_ACQUIRE) -> parsed = file_id; parsed_early = true
		:: true
		fi
	}
	atomic {
		if
		:: writecount > 0 && kept(STEP_CHECK_WRITECOUNT) -> goto out
		:: else
		fi
	}
	parsed = (parsed_early -> parsed : file_id);
	ticket = (kept(STEP_TICKET_BEFORE_WRITECOUNT) -> ticket : generation);

	atomic {
		drain_store_buffer();
		if
		:: entry == NO_ENTRY && (ticket == generation || !kept(STEP_CHECK_TICKET)) ->
			entry = parsed
		:: else
		fi
	}
out:
	atomic {
		drain_store_buffer();
		references = references - kept(STEP_FILLER_HOLDS_INODE);
		ticket = 0;
		parsed = 0
	}
}

proctype writer()
{
	bool saw_bit;

	references++;

	/* get_write_access() */
	if
	:: writecount++; saw_bit = may_have_entry
	:: !kept(STEP_WRITER_BARRIER) -> saw_bit = may_have_entry; writecount++
	fi;
	d_step {
		if
		:: saw_bit ->
			generation = generation + kept(STEP_WRITER_BUMPS);
			entry = (kept(STEP_WRITER_REMOVES) -> NO_ENTRY : entry);
			may_have_entry = kept(STEP_BIT_IS_STICKY)
		:: else
		fi;
		saw_bit = false
	}

	/* The write, then put_write_access() */
	if
	:: file_id++; writecount--
	:: !kept(STEP_WRITER_RELEASE) -> writecount--; file_id++
	fi;

	references--
}

/* A lookup is one load of an immutable entry, at any moment. */
proctype reader()
{
end:
	atomic { entry != NO_ENTRY && entry != file_id -> forbid(stale, true) }
}

proctype reclaim()
{
	d_step {
		references == 0;
		entry = (may_have_entry && kept(STEP_DESTROY_REMOVES) -> NO_ENTRY : entry);
		may_have_entry = false;
		file_id++
	}
}

proctype sysctl()
{
	cache_on = !kept(STEP_SYSCTL_FLAG_FIRST);
	d_step {
		generation = generation + kept(STEP_SYSCTL_BUMPS);
		entry = (kept(STEP_SYSCTL_EMPTIES) -> NO_ENTRY : entry)
	}
	cache_on = false;
	forbid(left_behind, entry != NO_ENTRY);
	cache_on = true
}

init {
	atomic {
		choose_removal();
		run filler();
		run filler();
		run writer();
		run writer();
		run reader();
		run reclaim();
		run sysctl()
	}
}
