// SPDX-License-Identifier: GPL-2.0

//! Reading the current task's memory from any context, NMI included.

use crate::{
    bindings,
    context::PreemptDisabled,
    task::CurrentTask, //
};
use core::{
    marker::PhantomData,
    mem::MaybeUninit, //
};

/// Reads what is mapped and in memory, and fails where it would have to take a page fault.
///
/// # Invariants
///
/// Owns one `pagefault_disable()` of the current task.
///
/// # Examples
///
/// ```
/// use kernel::{context::preempt_disable, uaccess::{nofault::NoFaultReader, UserPtr, UserSlice}};
///
/// # let file = kernel::doctest_fixtures::file(&7u64.to_ne_bytes())?;
/// # let address = kernel::doctest_fixtures::map(&file, 0)?;
/// let task = kernel::current!();
/// let read = |address| NoFaultReader::new(task, &preempt_disable())?.read_u64(address);
///
/// // The page is mapped, but nothing has touched it yet.
/// assert_eq!(read(address), None);
/// UserSlice::new(UserPtr::from_addr(address), 1).reader().read::<u8>()?;
/// assert_eq!(read(address), Some(7));
/// assert_eq!(read(&raw const address as usize), None);
/// # Ok::<(), Error>(())
/// ```
pub struct NoFaultReader<'a>(PhantomData<&'a PreemptDisabled>);

impl<'a> NoFaultReader<'a> {
    /// Returns `None` if the task has no mm, or `nmi_uaccess_okay()` refuses.
    ///
    /// Where the architecture lacks that check, an NMI in a context switch reads the next mm.
    #[inline]
    pub fn new(task: &CurrentTask, _: &'a PreemptDisabled) -> Option<Self> {
        task.mm()?;
        // SAFETY: Preemption is off, and the task has an mm.
        if !unsafe { bindings::nmi_uaccess_okay() } {
            return None;
        }
        // SAFETY: An FFI call with no requirements.
        unsafe { bindings::pagefault_disable() };
        // INVARIANT: Taken just above. The task cannot be switched out during `'a`.
        Some(Self(PhantomData))
    }

    /// Returns the 8 bytes at a user address.
    #[inline]
    pub fn read_u64(&self, address: usize) -> Option<u64> {
        let mut value = MaybeUninit::uninit();
        // SAFETY: The helper checks the address, and by the type invariant a fault does not sleep.
        let read = unsafe { bindings::get_user_u64(value.as_mut_ptr(), address as *const u64) };
        // SAFETY: The helper has written `value` if it succeeded.
        read.then(|| unsafe { value.assume_init() })
    }
}

impl Drop for NoFaultReader<'_> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: By the type invariant there is a `pagefault_disable()` to undo.
        unsafe { bindings::pagefault_enable() };
    }
}
