//! Holds exit back until other threads have come out of the driver and of libraries, whose globals it then destroys.
//!
//! Note [The order of exit handlers]: they run newest first. NVRTC, ONNX Runtime and cuBLAS add one for each global as
//! they first use it, which may be in the middle of any call. So while a thread is inside a library, another keeps
//! adding ours again. A handler cannot be taken off the list, so the pauses grow: a year of calls adds about 6 MB.

use super::process;
use crate::error::Result;
use crossbeam_utils::CachePadded;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::Release, Ordering::SeqCst};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

/// A thread in the driver may be waiting for a kernel that never ends.
const DRIVER_PATIENCE: Duration = Duration::from_secs(1);
/// A compilation, or the loading of a model, can take seconds.
const LIBRARY_PATIENCE: Duration = Duration::from_secs(10);

/// Each count has a cache line of its own, so that threads do not contend.
static IN_DRIVER: [CachePadded<AtomicUsize>; 64] = [const { CachePadded::new(AtomicUsize::new(0)) }; 64];
static IN_LIBRARIES: AtomicUsize = AtomicUsize::new(0);

/// Refuses every later call, and waits for those that have begun. Only the process's end may call it.
pub extern "C" fn stop_for_exit() {
    if !process::note_exit() {
        return;
    }
    let start = Instant::now();
    let waits_for_driver =
        || IN_DRIVER.iter().any(|shard| shard.load(SeqCst) != 0) && start.elapsed() < DRIVER_PATIENCE;
    let waits_for_library = || IN_LIBRARIES.load(SeqCst) != 0 && start.elapsed() < LIBRARY_PATIENCE;
    while waits_for_driver() || waits_for_library() {
        thread::sleep(Duration::from_millis(1));
    }
}

/// Puts our handler before all that there are now. Call it after each step at which the driver may add its own.
pub(crate) fn add_handler() {
    // SAFETY: the handler touches only statics, and does not unwind.
    unsafe { libc::atexit(stop_for_exit) };
}

/// See Note [The order of exit handlers].
fn keep_handler_first() {
    let mut rounds = 0u64;
    while !process::abandoned() {
        thread::sleep(Duration::from_millis(1 + (rounds / 256).pow(2)));
        rounds += 1;
        let calls_have_ended = IN_LIBRARIES.load(SeqCst) == 0;
        add_handler();
        if calls_have_ended {
            thread::park();
        }
    }
}

/// Says that this thread is inside the driver, until it is dropped.
pub(crate) struct InDriver(&'static AtomicUsize);

impl InDriver {
    #[inline]
    pub(crate) fn enter() -> Self {
        let shard = &IN_DRIVER[process::thread_number() % IN_DRIVER.len()];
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

/// Says that this thread is inside NVRTC or ONNX Runtime, until it is dropped.
pub(crate) struct InLibrary(());

impl InLibrary {
    /// Fails once exit has begun, or if the process can no longer use the GPU.
    pub(crate) fn enter() -> Result<Self> {
        static KEEPER: LazyLock<Option<Thread>> = LazyLock::new(|| {
            let started = thread::Builder::new().name("cushare-exit".into()).spawn(keep_handler_first);
            started.ok().map(|keeper| keeper.thread().clone())
        });
        IN_LIBRARIES.fetch_add(1, SeqCst);
        let inside = Self(());
        process::check()?;
        if let Some(keeper) = &*KEEPER {
            keeper.unpark();
        }
        Ok(inside)
    }
}

impl Drop for InLibrary {
    fn drop(&mut self) {
        IN_LIBRARIES.fetch_sub(1, Release);
    }
}
