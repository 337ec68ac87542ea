//! The way into the core and back: the GIL, Ctrl-C, panics, and exceptions that cross Rust frames.
//!
//! Beside a busy Python thread, letting go of the GIL costs a whole switch interval. So a call that is usually short,
//! such as a launch, keeps it, and the core asks through a hook to have it released on the rare path that waits.
//!
//! Note [The sanitizer takes the GIL]: compute-sanitizer collects Python backtraces inside driver calls, while it holds
//! the driver's locks. A thread that entered the driver with the GIL would deadlock with it, so there no call keeps it.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread;

use cushare::{CudaError, Result};
use pyo3::exceptions::PyException;
use pyo3::prelude::*;

use crate::scopes::TaskStreams;
use crate::{errors, turnstile};

thread_local! {
    /// Whether the core is running directly beneath `hold`. The stable ABI cannot ask whether the GIL is held.
    static HOLDING: Cell<bool> = const { Cell::new(false) };
    /// The exception from a callback or a signal handler, on its way through the core.
    static RAISED: Cell<Option<PyErr>> = const { Cell::new(None) };
}

/// The only thread on which Python runs signal handlers.
static MAIN_THREAD: AtomicUsize = AtomicUsize::new(0);
/// See Note [The sanitizer takes the GIL].
static SANITIZED: AtomicBool = AtomicBool::new(false);

#[inline]
fn marked<T>(holding: bool, work: impl FnOnce() -> T) -> T {
    struct Restore<'a>(&'a Cell<bool>, bool);
    impl Drop for Restore<'_> {
        fn drop(&mut self) {
            self.0.set(self.1);
        }
    }
    HOLDING.with(|flag| {
        let _restore = Restore(flag, flag.replace(holding));
        work()
    })
}

#[inline]
fn guarded<T>(
    holding: bool,
    streams: Option<&TaskStreams>,
    call: impl FnOnce() -> Result<T> + Send,
) -> thread::Result<Result<T>> {
    let call = || match streams {
        Some(streams) => streams.around(call),
        None => call(),
    };
    marked(holding, || catch_unwind(AssertUnwindSafe(|| if is_sanitized() { rarely(call) } else { call() })))
}

#[inline]
fn is_sanitized() -> bool {
    SANITIZED.load(Ordering::Relaxed)
}

/// `waiting`, kept out of the way of the short calls.
#[cold]
#[inline(never)]
fn rarely<T>(work: impl FnOnce() -> T) -> T {
    waiting(work)
}

/// Calls the core with the GIL held, on the task's streams.
#[inline]
pub fn hold<T>(py: Python<'_>, call: impl FnOnce() -> Result<T> + Send) -> PyResult<T> {
    let streams = TaskStreams::current(py)?;
    finish(py, guarded(true, streams.as_ref().map(Bound::get), call))
}

/// Like `hold`, for a call that enqueues nothing.
#[inline]
pub fn hold_plain<T>(py: Python<'_>, call: impl FnOnce() -> Result<T> + Send) -> PyResult<T> {
    finish(py, guarded(true, None, call))
}

/// Like `hold_plain`, for a call that can neither wait nor call back, and so needs no thread-local state.
#[inline]
pub fn instant<T>(py: Python<'_>, call: impl FnOnce() -> Result<T> + Send) -> PyResult<T> {
    if is_sanitized() {
        return hold_plain(py, call);
    }
    match catch_unwind(AssertUnwindSafe(call)) {
        Ok(Ok(value)) => Ok(value),
        outcome => unusual(py, outcome, None),
    }
}

/// Calls the core with the GIL released, on the task's streams.
pub fn release<T: Send>(py: Python<'_>, call: impl FnOnce() -> Result<T> + Send) -> PyResult<T> {
    let streams = TaskStreams::current(py)?;
    let streams = streams.as_ref().map(Bound::get);
    finish(py, turnstile::pass(py, || guarded(false, streams, call)))
}

/// Calls the core to copy `nbytes`. A small copy takes less time than handing the GIL over and back.
pub fn copying<T: Send>(py: Python<'_>, nbytes: usize, call: impl FnOnce() -> Result<T> + Send) -> PyResult<T> {
    if nbytes < 64 << 10 { hold(py, call) } else { release(py, call) }
}

/// Runs code that may or may not hold the GIL, such as a deleter that another library calls.
pub fn unknown(work: impl FnOnce() + Send) {
    let mut work = Some(|| _ = marked(false, || catch_unwind(AssertUnwindSafe(work))));
    if is_sanitized() {
        Python::try_attach(|py| py.detach(|| work.take().map(|work| work())));
    }
    work.into_iter().for_each(|work| work());
}

/// Drops a guard, which calls the driver to put a context back.
#[inline]
pub fn end<T>(_: Python<'_>, guard: T) {
    if is_sanitized() {
        marked(true, || rarely(|| drop(guard)));
    }
}

/// Inside `hold`, releases the GIL round a step that can wait.
pub fn waiting<T>(work: impl FnOnce() -> T) -> T {
    /// `detach` asks for `Send` only to keep Python objects out, and neither the core's closures nor guards hold any.
    struct SameThread<T>(T);
    // SAFETY: `detach` runs its closure on the calling thread.
    unsafe impl<T> Send for SameThread<T> {}

    if !HOLDING.get() {
        return work();
    }
    let work = SameThread(work);
    // SAFETY: the flag is set only while `hold` or `end` has the GIL.
    let py = unsafe { Python::assume_attached() };
    py.detach(|| SameThread(marked(false, { work }.0))).0
}

/// Runs Python code for the core, and keeps its exception for `finish`.
pub fn call_back(work: impl FnOnce(Python<'_>) -> PyResult<()>) -> Result<(), String> {
    marked(false, || {
        Python::attach(|py| {
            work(py).map_err(|error| {
                let text = error.to_string();
                RAISED.set(Some(error));
                text
            })
        })
    })
}

#[inline]
fn finish<T>(py: Python<'_>, outcome: thread::Result<Result<T>>) -> PyResult<T> {
    match (outcome, RAISED.take()) {
        (Ok(Ok(value)), None) => Ok(value),
        (outcome, raised) => unusual(py, outcome, raised),
    }
}

#[cold]
fn unusual<T>(py: Python<'_>, outcome: thread::Result<Result<T>>, raised: Option<PyErr>) -> PyResult<T> {
    match (outcome, raised) {
        // KeyboardInterrupt and SystemExit are no failure of the body's, and must not be caught as one.
        (_, Some(raised)) if !raised.is_instance_of::<PyException>(py) => Err(raised),
        (Ok(Err(CudaError::Interrupted(_))), Some(raised)) => Err(raised),
        // A body that failed only under capture has been run directly.
        (Ok(Ok(value)), _) => Ok(value),
        (Ok(Err(error)), cause) => {
            let error = errors::from_core(py, &error);
            if cause.is_some() {
                error.set_cause(py, cause);
            }
            Err(error)
        }
        (Err(panic), _) => Err(errors::from_panic(py, &*panic)),
    }
}

fn this_thread() -> usize {
    // SAFETY: it has no preconditions.
    unsafe { libc::pthread_self() as usize }
}

/// Panics on purpose, for the test that a panic arrives as a `CudaError`.
#[pyfunction]
fn _panic(py: Python<'_>) -> PyResult<()> {
    release(py, || std::panic::resume_unwind(Box::new("asked to panic")))
}

pub fn install(module: &Bound<'_, PyModule>) -> PyResult<()> {
    extern "C" fn in_child() {
        MAIN_THREAD.store(this_thread(), Ordering::Relaxed);
    }
    let main = module.py().import("threading")?.call_method0("main_thread")?;
    MAIN_THREAD.store(main.getattr("ident")?.extract()?, Ordering::Relaxed);
    // compute-sanitizer sets these variables in the process that it starts.
    let sanitized = std::env::vars_os().any(|(name, _)| name.as_encoded_bytes().starts_with(b"NV_SANITIZER_INJECTION"));
    SANITIZED.store(sanitized, Ordering::Relaxed);
    // SAFETY: the handler only stores to an atomic, which is allowed in a forked child.
    unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
    cushare::ffi::set_wait_hooks(cushare::ffi::WaitHooks {
        detach: |work| waiting(work),
        interruptible: || this_thread() == MAIN_THREAD.load(Ordering::Relaxed),
        interrupted: || call_back(|py| py.check_signals()).is_err(),
    });
    module.setattr("_panic", wrap_pyfunction!(_panic, module)?)
}
