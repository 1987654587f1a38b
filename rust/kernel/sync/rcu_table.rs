// SPDX-License-Identifier: GPL-2.0

//! A hash table for caches that are read from any context, NMI included.
//!
//! Locking: lookups take nothing. Changes take one stripe's lock, in task context, and allocate
//! and free outside it, so they may be made during memory reclaim.

use crate::{
    bindings, container_of, new_spinlock,
    prelude::*,
    sync::{
        atomic::{
            Acquire,
            Atomic,
            Relaxed,
            Release, //
        },
        rcu, SpinLock,
    },
    types::Opaque,
};
use core::ptr::null_mut;

/// The most entries in one bucket, and so the most steps in a lookup.
pub const CHAIN_MAX: usize = 16;

const STRIPES: usize = 64;

type Link<V> = Atomic<*mut TableEntry<V>>;

struct TableEntry<V> {
    next: Link<V>,
    key: usize,
    value: V,
    rcu: Opaque<bindings::callback_head>,
}

/// # Safety
///
/// `head` must be the `rcu` of a `TableEntry<V>` from [`KBox::into_raw`] that is not used any more.
unsafe extern "C" fn free_entry<V>(head: *mut bindings::callback_head) {
    let field = Opaque::cast_from(head).cast_mut();
    // SAFETY: By the safety requirement.
    drop(unsafe { KBox::from_raw(container_of!(field, TableEntry<V>, rcu)) });
}

/// Guards the buckets whose index is the same modulo [`STRIPES`].
struct Stripe {
    /// Increased by every removal, whether or not there was an entry.
    generation: u64,
    len: usize,
}

/// Permission to insert a key. The next removal of that key revokes it.
///
/// Removing another key may revoke it too.
pub struct Ticket {
    key: usize,
    generation: u64,
}

/// Why a value was not inserted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NotInserted {
    /// The key may have been removed since the [`Ticket`] was taken.
    Outdated,
    /// The key has an entry already.
    Exists,
    /// The bucket has [`CHAIN_MAX`] entries.
    Full,
    /// The entry could not be allocated.
    NoMemory,
}

/// A map of a fixed size from addresses to immutable values.
///
/// To cache something that is computed without a lock: take a [`Ticket`], compute, and insert with
/// the ticket. Whoever makes the value wrong calls [`RcuTable::remove`]. A value from before that
/// call is then either removed or refused. A removed value is dropped in an RCU callback.
///
/// # Invariants
///
/// - Every `Link` in the table is null, or points to an entry from [`KBox::into_raw`].
/// - Links are written only under their stripe's lock, with release ordering once reachable.
/// - An entry is freed no sooner than a grace period after it was unlinked.
///
/// # Examples
///
/// ```
/// use kernel::sync::{rcu, rcu_table::{NotInserted, RcuTable}};
///
/// let table = KBox::pin_init(RcuTable::<u32>::new(64), GFP_KERNEL)?;
/// let get = |key| table.get(key, &rcu::read_lock()).copied();
///
/// assert_eq!(table.insert(table.ticket(8), 1, GFP_KERNEL), Ok(()));
/// assert_eq!((get(8), get(16), table.len()), (Some(1), None, 1));
///
/// let ticket = table.ticket(8);
/// assert!(table.remove(8));
/// assert_eq!(table.insert(ticket, 2, GFP_KERNEL), Err(NotInserted::Outdated));
/// assert_eq!(get(8), None);
/// # Ok::<(), Error>(())
/// ```
///
/// A bucket never grows past its limit:
///
/// ```
/// use kernel::sync::rcu_table::{RcuTable, CHAIN_MAX};
///
/// let table = KBox::pin_init(RcuTable::<u32>::new(1), GFP_KERNEL)?;
/// for key in 0..2 * CHAIN_MAX {
///     let _ = table.insert(table.ticket(key), 0, GFP_KERNEL);
/// }
/// assert_eq!(table.len(), CHAIN_MAX);
///
/// table.clear();
/// assert!(table.is_empty());
/// # Ok::<(), Error>(())
/// ```
#[pin_data(PinnedDrop)]
pub struct RcuTable<V: Send + Sync + 'static> {
    buckets: KVVec<Link<V>>,
    #[pin]
    stripes: [SpinLock<Stripe>; STRIPES],
}

// SAFETY: The table owns its entries, whose values are `Send`.
unsafe impl<V: Send + Sync + 'static> Send for RcuTable<V> {}

// SAFETY: Values are `Send` and `Sync`, and by the type invariants links are synchronized.
unsafe impl<V: Send + Sync + 'static> Sync for RcuTable<V> {}

impl<V: Send + Sync + 'static> RcuTable<V> {
    /// The size of an entry, before the allocator rounds it up.
    pub const ENTRY_SIZE: usize = size_of::<TableEntry<V>>();

    /// Creates an empty table. May sleep.
    pub fn new(buckets: u32) -> impl PinInit<Self, Error> {
        try_pin_init!(Self {
            buckets: {
                let mut links = KVVec::with_capacity(buckets as usize, GFP_KERNEL)?;
                for _ in 0..buckets {
                    // INVARIANT: The link is null.
                    let link = Atomic::new(null_mut());
                    links.push_within_capacity(link).map_err(|_| ENOMEM)?;
                }
                links
            },
            stripes <- pin_init::pin_init_array_from_fn(|_| new_spinlock!(Stripe {
                generation: 0,
                len: 0,
            })),
        })
    }

    /// Returns the bytes that the table takes when it is empty.
    pub fn empty_size(&self) -> usize {
        size_of_val::<[_]>(&self.buckets).saturating_add(size_of::<Self>())
    }

    /// Returns the number of entries. Task context only.
    pub fn len(&self) -> usize {
        let lens = self.stripes.iter().map(|stripe| stripe.lock().len);
        lens.fold(0, usize::wrapping_add)
    }

    /// Returns whether there is no entry. Task context only.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    fn index(&self, key: usize) -> usize {
        crate::hash::bucket(key as u64, self.buckets.len())
    }

    #[inline]
    fn stripe(&self, index: usize) -> &SpinLock<Stripe> {
        &self.stripes[index % STRIPES]
    }

    /// # Safety
    ///
    /// `link` must have been reached from a bucket under the RCU read lock or that bucket's stripe
    /// lock, which must be held for as long as `link` is borrowed.
    #[inline(always)]
    unsafe fn follow(link: &Link<V>) -> Option<&TableEntry<V>> {
        // SAFETY: By the type invariants the link is null or points to an entry, whose content the
        // acquire makes visible. The caller's lock keeps it from being freed.
        unsafe { link.load(Acquire).as_ref() }
    }

    /// Returns the entries of a bucket, each with the link that leads to it.
    ///
    /// # Safety
    ///
    /// The caller must hold the bucket's stripe lock for as long as it uses the results.
    unsafe fn chain(&self, index: usize) -> impl Iterator<Item = (&Link<V>, &TableEntry<V>)> {
        let mut next = self.buckets.get(index);
        core::iter::from_fn(move || {
            let link = next?;
            // SAFETY: By the safety requirement.
            let entry = unsafe { Self::follow(link) }?;
            next = Some(&entry.next);
            Some((link, entry))
        })
    }

    /// Returns the value for `key`. Safe in any context.
    #[inline(always)]
    pub fn get<'a>(&'a self, key: usize, _: &'a rcu::Guard) -> Option<&'a V> {
        let mut link = self.buckets.get(self.index(key))?;
        // Entries are added at the head, so a reader only meets those that were there before it.
        for _ in 0..CHAIN_MAX {
            // SAFETY: The RCU read lock is held for `'a`.
            let entry = unsafe { Self::follow(link) }?;
            if entry.key == key {
                return Some(&entry.value);
            }
            link = &entry.next;
        }
        None
    }

    /// Returns a ticket for `key`. Task context only.
    pub fn ticket(&self, key: usize) -> Ticket {
        let generation = self.stripe(self.index(key)).lock().generation;
        Ticket { key, generation }
    }

    /// Inserts a value for the ticket's key. Task context only.
    pub fn insert(
        &self,
        ticket: Ticket,
        value: V,
        flags: crate::alloc::Flags,
    ) -> Result<(), NotInserted> {
        let entry = TableEntry {
            next: Atomic::new(null_mut()),
            key: ticket.key,
            value,
            rcu: Opaque::uninit(),
        };
        // Declared before the guard, so that a refused entry is freed after the unlock.
        let entry = KBox::new(entry, flags).map_err(|_| NotInserted::NoMemory)?;
        let index = self.index(ticket.key);
        let head = self.buckets.get(index).ok_or(NotInserted::Full)?;

        let mut stripe = self.stripe(index).lock();
        if stripe.generation != ticket.generation {
            return Err(NotInserted::Outdated);
        }
        let mut room = CHAIN_MAX;
        // SAFETY: The stripe's lock is held throughout the loop.
        for (_, other) in unsafe { self.chain(index) } {
            if other.key == ticket.key {
                return Err(NotInserted::Exists);
            }
            room = room.saturating_sub(1);
        }
        if room == 0 {
            return Err(NotInserted::Full);
        }
        entry.next.store(head.load(Relaxed), Relaxed);
        // INVARIANT: The lock is held, and the entry is from `KBox::into_raw`.
        head.store(KBox::into_raw(entry), Release);
        stripe.len = stripe.len.wrapping_add(1);
        Ok(())
    }

    /// Revokes the tickets for `key`, and removes its entry. Returns whether there was one.
    ///
    /// Task context only. Does not sleep.
    pub fn remove(&self, key: usize) -> bool {
        self.remove_first(self.index(key), |other| other == key)
    }

    /// Revokes all tickets, and removes every entry that was inserted before the call. May sleep.
    pub fn clear(&self) {
        for index in 0..self.buckets.len() {
            while self.remove_first(index, |_| true) {}
            crate::task::might_sleep();
        }
    }

    fn remove_first(&self, index: usize, matches: impl Fn(usize) -> bool) -> bool {
        let removed = {
            let mut stripe = self.stripe(index).lock();
            stripe.generation = stripe.generation.wrapping_add(1);
            // SAFETY: The stripe's lock is held until the end of this block.
            let mut chain = unsafe { self.chain(index) };
            let Some((link, entry)) = chain.find(|(_, entry)| matches(entry.key)) else {
                return false;
            };
            let removed = link.load(Relaxed);
            // INVARIANT: The lock is held. `entry.next` stays, for readers that are at `entry`.
            link.store(entry.next.load(Relaxed), Release);
            stripe.len = stripe.len.wrapping_sub(1);
            removed
        };
        // SAFETY: By the type invariants the entry is from `KBox::into_raw`. Only this call
        // unlinked it, so nobody uses it after a grace period. `V` is `Send` and `'static`.
        // INVARIANT: It is freed after a grace period.
        unsafe { bindings::call_rcu((*removed).rcu.get(), Some(free_entry::<V>)) };
        true
    }
}

#[pinned_drop]
impl<V: Send + Sync + 'static> PinnedDrop for RcuTable<V> {
    fn drop(self: Pin<&mut Self>) {
        self.clear();
        // `free_entry` may be part of a module.
        rcu::rcu_barrier();
    }
}
