//! The three things that end CUDA use in a whole process: a fatal fault, a fork and exit.
//!
//! Note [After a fork]: the child has only the forking thread, and any lock may be held for ever. So every entry
//! point and destructor asks this module before it takes a lock, and the child leaks what it inherited.

use crate::error::{CudaError, Result};
use crossbeam_utils::CachePadded;
use std::sync::atomic::{AtomicU8, AtomicUsize, Ordering::*};
use std::sync::{Once, OnceLock};
use std::time::{Duration, Instant};

const FORKED: u8 = 1;
const EXITING: u8 = 2;
const FATAL: u8 = 4;
/// How long exit waits for other threads to come out of the driver.
const EXIT_GRACE: Duration = Duration::from_secs(1);

static STATE: AtomicU8 = AtomicU8::new(0);
static FIRST_FAULT: OnceLock<String> = OnceLock::new();

/// Fails if this process can no longer use the GPU.
#[inline]
pub(crate) fn check() -> Result<()> {
    if STATE.load(Acquire) == 0 { Ok(()) } else { Err(failure()) }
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

/// Exit handlers run last-in first-out, so call this after each step at which the driver may add its own.
pub(crate) fn watch() {
    extern "C" fn in_child() {
        note_fork();
    }
    extern "C" fn at_exit() {
        if STATE.fetch_or(EXITING, SeqCst) & (FORKED | EXITING) != 0 {
            return;
        }
        let start = Instant::now();
        while IN_DRIVER.iter().any(|shard| shard.load(SeqCst) != 0) && start.elapsed() < EXIT_GRACE {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
    static FORK_HANDLER: Once = Once::new();
    // SAFETY: the handler only sets an atomic, which is allowed in a forked child.
    FORK_HANDLER.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(in_child)) });
    // SAFETY: the handler touches only statics, and does not unwind.
    unsafe { libc::atexit(at_exit) };
}

/// Each count has a cache line of its own, so that threads do not contend.
static IN_DRIVER: [CachePadded<AtomicUsize>; 64] = [const { CachePadded::new(AtomicUsize::new(0)) }; 64];

/// A number that no other thread has had.
#[inline]
pub(crate) fn thread_number() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    thread_local!(static NUMBER: usize = NEXT.fetch_add(1, Relaxed));
    NUMBER.with(|number| *number)
}

/// Holds exit back while a thread is inside the driver, where a teardown beneath it can crash.
pub(crate) struct InDriver(&'static AtomicUsize);

impl InDriver {
    #[inline]
    pub(crate) fn enter() -> Self {
        let shard = &IN_DRIVER[thread_number() % IN_DRIVER.len()];
        shard.fetch_add(1, SeqCst);
        Self(shard)
    }
}

impl Drop for InDriver {
    #[inline]
    fn drop(&mut self) {
        self.0.fetch_sub(1, Release);
    }
}
