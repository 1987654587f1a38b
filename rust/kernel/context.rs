// SPDX-License-Identifier: GPL-2.0

//! The context that the current CPU is executing in.
//!
//! C header: [`include/linux/preempt.h`](srctree/include/linux/preempt.h)

use crate::{
    bindings,
    types::NotThreadSafe, //
};

/// What the CPU is serving. Code at one level is interrupted only by the levels after it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    /// A task.
    Task,
    /// A software interrupt.
    SoftIrq,
    /// A hardware interrupt.
    HardIrq,
    /// A non-maskable interrupt.
    Nmi,
}

impl Level {
    /// The number of levels.
    pub const COUNT: usize = 4;

    /// Returns the caller's level.
    #[inline]
    pub fn current() -> Self {
        // SAFETY: An FFI call with no requirements.
        match unsafe { bindings::interrupt_context_level() } & 3 {
            0 => Self::Task,
            1 => Self::SoftIrq,
            2 => Self::HardIrq,
            _ => Self::Nmi,
        }
    }
}

/// Returns whether interrupts are off on this CPU. An NMI counts as having them off.
///
/// Code that can be called from anywhere must then assume that a run-queue lock is held, and so
/// must not wake a task.
///
/// # Examples
///
/// ```
/// use kernel::{context::{irqs_disabled, Level}, interrupt::local_interrupt_disable};
///
/// assert_eq!(Level::current(), Level::Task);
/// assert!(!irqs_disabled());
///
/// let off = local_interrupt_disable();
/// let seen = irqs_disabled();
/// drop(off);
/// assert!(seen);
/// ```
#[inline]
pub fn irqs_disabled() -> bool {
    // SAFETY: An FFI call with no requirements.
    unsafe { bindings::irqs_disabled_or_nmi() }
}

/// Keeps the task on its CPU, and other tasks off it, until dropped.
///
/// # Invariants
///
/// Owns one `preempt_disable()` on this CPU.
pub struct PreemptDisabled(NotThreadSafe);

/// Disables preemption. The caller must not sleep until the guard is dropped.
#[inline]
pub fn preempt_disable() -> PreemptDisabled {
    // SAFETY: An FFI call with no requirements.
    unsafe { bindings::preempt_disable() };
    // INVARIANT: Preemption was disabled just above.
    PreemptDisabled(NotThreadSafe)
}

impl Drop for PreemptDisabled {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: By the type invariant there is a `preempt_disable()` to undo.
        unsafe { bindings::preempt_enable() };
    }
}
