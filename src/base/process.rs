//! The three things that end CUDA use in a whole process: a fatal fault, a fork and exit.
//!
//! Note [After a fork]: the child has only the forking thread, and any lock may be held for ever. So every entry
//! point and destructor asks this module before it takes a lock, and the child leaks what it inherited.

use crate::error::{CudaError, Result};
use std::sync::atomic::{AtomicU8, AtomicUsize, Ordering::*};
use std::sync::{Once, OnceLock};

const FORKED: u8 = 1;
const EXITING: u8 = 2;
const FATAL: u8 = 4;

static STATE: AtomicU8 = AtomicU8::new(0);
static FIRST_FAULT: OnceLock<String> = OnceLock::new();

/// Fails if this process can no longer use the GPU.
#[inline]
pub(crate) fn check() -> Result<()> {
    if STATE.load(SeqCst) == 0 { Ok(()) } else { Err(failure()) }
}

#[cold]
fn failure() -> CudaError {
    if forked() {
        forked_error()
    } else if let Some(cause) = FIRST_FAULT.get() {
        CudaError::Fatal(format!("{cause}. No context in this process can use the GPU again: restart the process"))
    } else {
        CudaError::Closed("the process is exiting, so the GPU can no longer be used".into())
    }
}

pub(crate) fn forked_error() -> CudaError {
    CudaError::Forked(
        "CUDA was in use before this process was forked, and cannot be used in the child: spawn the process \
         instead (multiprocessing's \"spawn\" start method), or fork before the first use"
            .into(),
    )
}

#[inline]
pub(crate) fn forked() -> bool {
    STATE.load(Relaxed) & FORKED != 0
}

/// Whether the driver must not be called at all.
#[inline]
pub(crate) fn abandoned() -> bool {
    STATE.load(SeqCst) & (FORKED | EXITING) != 0
}

pub(crate) fn note_fork() {
    STATE.fetch_or(FORKED, SeqCst);
}

/// Keeps the first fatal fault, which every later call reports.
pub(crate) fn record_fault(cause: String) {
    FIRST_FAULT.get_or_init(|| cause);
    STATE.fetch_or(FATAL, Release);
}

/// Returns false if exit had begun already, or if this is a forked child.
pub(super) fn note_exit() -> bool {
    STATE.fetch_or(EXITING, SeqCst) & (FORKED | EXITING) == 0
}

pub(crate) fn watch_for_forks() {
    extern "C" fn in_child() {
        note_fork();
    }
    static FORK_HANDLER: Once = Once::new();
    // SAFETY: the handler only sets an atomic, which is allowed in a forked child.
    FORK_HANDLER.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(in_child)) });
}

/// A number that no other thread has had.
#[inline]
pub(crate) fn thread_number() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    thread_local!(static NUMBER: usize = NEXT.fetch_add(1, Relaxed));
    NUMBER.with(|number| *number)
}
