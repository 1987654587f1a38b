// SPDX-License-Identifier: GPL-2.0

//! Safe access to another task's address space, registers and CPU. Nothing here wakes that task.

use crate::unwind::End;
use core::ptr::NonNull;
use kernel::{
    bindings,
    error::from_err_ptr,
    fs::LocalFile,
    mm::{
        MmWithUser,
        MmWithUserAsync, //
    },
    prelude::*,
    sync::aref::ARef,
    task::Task,
    types::NotThreadSafe, //
};

/// A task, and the address space in which the reader is allowed to see it.
///
/// After an `execve()` the task has another mm, and gives no more snapshots.
pub(super) struct RemoteTask<'a> {
    task: &'a Task,
    /// If this is the last reference, a worker unmaps the files, which can hang.
    mm: ARef<MmWithUserAsync>,
}

impl<'a> RemoteTask<'a> {
    /// Makes the checks of `/proc/PID/stack`. The inner error says why the task has no user stack.
    pub(super) fn open(reader: &LocalFile, task: &'a Task) -> Result<Result<Self, End>> {
        let mut reason = 0;
        // SAFETY: The pointers come from references.
        let mm = from_err_ptr(unsafe {
            bindings::user_stack_access_mm(reader.as_ptr(), task.as_ptr(), &mut reason)
        })?;
        Ok(NonNull::new(mm).ok_or(reason).map(|mm| Self {
            task,
            // SAFETY: The function has taken a reference in `mm_users`, which this now owns.
            mm: unsafe { ARef::from_raw(mm.cast()) },
        }))
    }

    pub(super) fn mm(&self) -> &MmWithUser {
        &self.mm
    }

    /// Calls `work` in a worker that uses the task's mm, and waits for that, killably.
    ///
    /// `work` must not wait for anything that can hang. Gives `None` if no worker started in time.
    pub(super) fn with_mm<T: Send>(
        &self,
        work: impl FnOnce(&InMm<'_>) -> T + Send,
    ) -> Result<Option<T>> {
        let (mut result, mut status) = (None, 0);
        // SAFETY: The closure runs in a kernel thread that uses `self.mm`.
        let work = || result = Some(work(&unsafe { InMm::new(self) }));
        with_c_callback(work, |function, argument| {
            let mm = self.mm.as_raw();
            // SAFETY: The mm has users. The callback is called at most once, and not after this.
            status = unsafe { bindings::user_stack_call_with_mm(mm, function, argument) };
        });
        if status == EINTR.to_errno() {
            return Err(EINTR);
        }
        Ok(result)
    }

    /// # Safety
    ///
    /// `current` must be the task, or a kernel thread that uses `self.mm`.
    unsafe fn snapshot(&self) -> Result<Snapshot, End> {
        let (task, mm) = (self.task.as_ptr(), self.mm.as_raw());
        let (mut snapshot, mut reason) = (bindings::user_stack_snapshot::default(), 0);
        // SAFETY: By the safety requirement. The pointers come from references.
        if unsafe { bindings::user_stack_take_snapshot(task, mm, &mut snapshot, &mut reason) } {
            Ok(Snapshot(snapshot))
        } else {
            Err(reason)
        }
    }
}

/// Proof that the caller can read a [`RemoteTask`]'s memory as its own.
///
/// # Invariants
///
/// `current` is a kernel thread that uses the task's mm.
pub(super) struct InMm<'a> {
    remote: &'a RemoteTask<'a>,
    _not_send: NotThreadSafe,
}

impl<'a> InMm<'a> {
    /// # Safety
    ///
    /// While the result exists, `current` must be a kernel thread that uses the task's mm.
    unsafe fn new(remote: &'a RemoteTask<'a>) -> Self {
        // INVARIANT: By the safety requirement.
        Self {
            remote,
            _not_send: NotThreadSafe,
        }
    }

    /// Copies the task's user registers. Fails with `BPF_UNWIND_RAN` while it is on a CPU.
    pub(super) fn snapshot(&self) -> Result<Snapshot, End> {
        // SAFETY: By the type invariant.
        unsafe { self.remote.snapshot() }
    }

    /// Interrupts the task's CPU, and calls `work` there, unless the task has left that CPU.
    pub(super) fn interrupt<T: Send>(
        &self,
        work: impl FnOnce(Result<Snapshot, End>) -> T + Send,
    ) -> Option<T> {
        let (remote, mut result) = (self.remote, None);
        // SAFETY: The closure runs only if `current` is the task.
        let work = || result = Some(work(unsafe { remote.snapshot() }));
        with_c_callback(work, |function, argument| {
            // SAFETY: The task is valid. The callback is called at most once, and not after this.
            unsafe {
                bindings::user_stack_call_if_running(remote.task.as_ptr(), function, argument)
            };
        });
        result
    }

    /// Fails for a stack in device memory or secret memory, or if a lock keeps that unknown.
    pub(super) fn check_stack(&self, snapshot: &Snapshot) -> Result<(), End> {
        let (mm, mut reason) = (self.remote.mm.as_raw(), 0);
        // SAFETY: The mm has users.
        if unsafe { bindings::user_stack_may_read(mm, snapshot.0.sp, &mut reason) } {
            Ok(())
        } else {
            Err(reason)
        }
    }
}

/// A task's user registers at one moment.
pub(super) struct Snapshot(bindings::user_stack_snapshot);

impl Snapshot {
    pub(super) fn start(&self) -> &bindings::unwind_eh_frame_start {
        &self.0.start
    }
}

/// Two snapshots are equal if the task has not run between them, and no tracer has changed it.
impl PartialEq for Snapshot {
    fn eq(&self, other: &Self) -> bool {
        let state = |Self(it): &Self| (it.switches, it.start.pc, it.start.regs);
        state(self) == state(other)
    }
}

type Callback = Option<unsafe extern "C" fn(*mut c_void)>;

/// Gives `call` a C function and its argument, which run `work` and are valid until `call` returns.
fn with_c_callback<F: FnOnce() + Send>(work: F, call: impl FnOnce(Callback, *mut c_void)) {
    /// # Safety
    ///
    /// `argument` must point at an `Option<F>` that nobody else uses meanwhile.
    unsafe extern "C" fn run<F: FnOnce()>(argument: *mut c_void) {
        // SAFETY: By the safety requirement.
        if let Some(work) = unsafe { &mut *argument.cast::<Option<F>>() }.take() {
            work();
        }
    }
    let mut work = Some(work);
    call(Some(run::<F>), (&raw mut work).cast());
}

/// Sleeps for about this long. Fails if `current` has been killed.
pub(super) fn pause(microseconds: usize) -> Result {
    // SAFETY: An FFI call with no requirements.
    match unsafe { bindings::user_stack_pause(microseconds) } {
        0 => Ok(()),
        _ => Err(EINTR),
    }
}
