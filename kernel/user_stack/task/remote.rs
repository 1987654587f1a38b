// SPDX-License-Identifier: GPL-2.0

//! Safe access to another task's address space, registers and CPU. Nothing here wakes that task.

use crate::unwind::End;
use core::{
    mem::MaybeUninit,
    ptr::NonNull, //
};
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
    task::Task, //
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

    /// Copies the task's user registers. Fails with `BPF_UNWIND_RAN` while it is on another CPU.
    pub(super) fn snapshot(&self) -> Result<Snapshot, End> {
        let (task, mm) = (self.task.as_ptr(), self.mm.as_raw());
        let (mut snapshot, mut reason) = (MaybeUninit::uninit(), 0);
        // SAFETY: The pointers come from references.
        if unsafe {
            bindings::user_stack_take_snapshot(task, mm, snapshot.as_mut_ptr(), &mut reason)
        } {
            // SAFETY: The function has succeeded, and so has written every field.
            Ok(Snapshot(unsafe { snapshot.assume_init() }))
        } else {
            Err(reason)
        }
    }

    /// Interrupts the task's CPU, and calls `work` there, unless the task has left that CPU.
    pub(super) fn interrupt<T: Send>(&self, work: impl FnOnce() -> T + Send) -> Option<T> {
        let mut result = None;
        let work = || result = Some(work());
        with_c_callback(work, |function, argument| {
            // SAFETY: The task is valid. The callback is called at most once, and not after this.
            unsafe { bindings::user_stack_call_if_running(self.task.as_ptr(), function, argument) };
        });
        result
    }
}

/// The page faults for one stack, which a worker takes: to read it from swap, or after a NUMA scan.
#[derive(Default)]
pub(super) struct StackFaults(bindings::unwind_stack_faults);

impl StackFaults {
    pub(super) fn before_walk(&mut self, mm: &MmWithUser) {
        // SAFETY: The pointers come from references.
        unsafe { bindings::unwind_stack_faults_before_walk(&mut self.0, mm.as_raw()) };
    }

    /// Asks for the page at `address`, unless that is 0. Returns whether it is worth waiting for.
    pub(super) fn request(&mut self, mm: &MmWithUser, address: u64) -> bool {
        // SAFETY: The pointers come from references, and the mm has users.
        unsafe { bindings::unwind_stack_faults_request(&mut self.0, mm.as_raw(), address) }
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
