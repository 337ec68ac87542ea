//! The inside of every public object: a value that can be closed while other threads use it.
//!
//! Closing never waits for a call, nor frees beneath one: whoever is last out of a closed slot drops the value.

use super::process;
use super::sync::AtomicUsize;
use crate::error::{CudaError, Result};
use std::cell::UnsafeCell;
use std::sync::atomic::Ordering::*;

const CLOSED: usize = 1;
const EMPTIED: usize = 2;
/// The bits above the two flags count the borrowers.
const BORROWER: usize = 4;

pub(crate) struct Slot<T> {
    noun: &'static str,
    state: AtomicUsize,
    value: UnsafeCell<Option<T>>,
}

// SAFETY: threads share the value through `borrow`, and exactly one of them takes it out, once none has it.
unsafe impl<T: Send + Sync> Sync for Slot<T> {}

/// The value, for the length of a call. It costs half the atomic operations that a lock and a clone would.
pub(crate) struct Borrowed<'a, T>(&'a Slot<T>);

impl<T> Slot<T> {
    pub(crate) fn new(noun: &'static str, value: T) -> Self {
        Self { noun, state: AtomicUsize::new(0), value: UnsafeCell::new(Some(value)) }
    }

    #[inline]
    pub(crate) fn borrow(&self) -> Result<Borrowed<'_, T>> {
        let before = self.state.fetch_add(BORROWER, Acquire);
        // Dropping it takes the count down again, also on a refusal.
        let borrowed = Borrowed(self);
        if before & CLOSED != 0 || process::forked() {
            return Err(self.refusal());
        }
        Ok(borrowed)
    }

    #[inline]
    pub(crate) fn get(&self) -> Result<T>
    where
        T: Clone,
    {
        self.borrow().map(|value| value.clone())
    }

    #[cold]
    fn refusal(&self) -> CudaError {
        if process::forked() {
            return process::forked_error();
        }
        CudaError::Closed(format!("this {} was closed, so it can no longer be used", self.noun))
    }

    pub(crate) fn close(&self) {
        self.state.fetch_or(CLOSED, AcqRel);
        self.empty();
    }

    /// Drops the value if the slot is closed and no one has it. See Note [After a fork].
    #[cold]
    fn empty(&self) {
        if !process::forked() && self.state.compare_exchange(CLOSED, CLOSED | EMPTIED, AcqRel, Relaxed).is_ok() {
            // SAFETY: there was no borrower, later ones are refused, and only one exchange can succeed.
            drop(unsafe { (*self.value.get()).take() });
        }
    }

    /// A word for `Debug` output.
    pub(crate) fn state(&self) -> &'static str {
        if process::forked() || self.state.load(Relaxed) & CLOSED != 0 { ", closed" } else { "" }
    }
}

impl<T> std::ops::Deref for Borrowed<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: only a borrower that found the slot open is handed out, and the value stays while it is counted.
        unsafe { &*self.0.value.get() }.as_ref().expect("an open slot has its value")
    }
}

impl<T> Drop for Borrowed<'_, T> {
    #[inline]
    fn drop(&mut self) {
        if self.0.state.fetch_sub(BORROWER, AcqRel) == CLOSED | BORROWER {
            self.0.empty();
        }
    }
}

impl<T> Drop for Slot<T> {
    fn drop(&mut self) {
        if process::forked() {
            std::mem::forget(self.value.get_mut().take());
        }
    }
}
