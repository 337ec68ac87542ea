//! The way into the core and back: the GIL, Ctrl-C, panics, and exceptions that cross Rust frames.
//!
//! Beside a busy Python thread, letting go of the GIL costs a whole switch interval. So a call that is usually short,
//! such as a launch, keeps it, and the core asks through a hook to have it released on the rare path that waits.
//!
//! Note [The sanitizer takes the GIL]: compute-sanitizer collects Python backtraces inside driver calls, while it holds
//! the driver's locks. A thread that entered the driver with the GIL would deadlock with it, so there no call keeps it.

use std::any::Any;
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread;

use cushare::ffi::{CallbackError, Cause};
use cushare::{CudaError, Result};
use pyo3::exceptions::PyException;
use pyo3::prelude::*;

use crate::interpreter::SameThread;
use crate::task_streams::TaskStreams;
use crate::{errors, gil_handoff, greenlets, interpreter};

/// The stable ABI cannot ask whether the GIL is held.
#[derive(Clone, Copy, PartialEq)]
enum Gil {
    /// The core is running directly beneath `hold`.
    Held,
    /// It is released, or is not ours to release.
    Released,
}

thread_local! {
    static STATE: Cell<Gil> = const { Cell::new(Gil::Released) };
    /// The exception that has ended this thread's wait, on its way out of the core.
    static FROM_SIGNAL_HANDLER: Cell<Option<PyErr>> = const { Cell::new(None) };
}

/// The only thread on which Python runs signal handlers.
static MAIN_THREAD: AtomicUsize = AtomicUsize::new(0);
/// See Note [The sanitizer takes the GIL].
static SANITIZED: AtomicBool = AtomicBool::new(false);

#[inline]
fn with_state<T>(state: Gil, work: impl FnOnce() -> T) -> T {
    struct Restore<'a>(&'a Cell<Gil>, Gil);
    impl Drop for Restore<'_> {
        fn drop(&mut self) {
            self.0.set(self.1);
        }
    }
    STATE.with(|flag| {
        let _restore = Restore(flag, flag.replace(state));
        work()
    })
}

#[inline]
fn guarded<T>(
    state: Gil,
    streams: Option<&TaskStreams>,
    call: impl FnOnce() -> Result<T> + Send,
) -> thread::Result<Result<T>> {
    let call = || match streams {
        Some(streams) => streams.around(call),
        None => call(),
    };
    with_state(state, || catch_unwind(AssertUnwindSafe(|| if is_sanitized() { rarely(call) } else { call() })))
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
    greenlets::wait_for_anothers_capture(py)?;
    let streams = TaskStreams::current(py)?;
    finish(py, guarded(Gil::Held, streams.as_ref().map(Bound::get), call))
}

/// Like `hold`, for a call that enqueues nothing.
#[inline]
pub fn hold_plain<T>(py: Python<'_>, call: impl FnOnce() -> Result<T> + Send) -> PyResult<T> {
    finish(py, guarded(Gil::Held, None, call))
}

/// Like `hold_plain`, for a call that can neither wait nor call back, and so needs no thread-local state.
#[inline]
pub fn instant<T>(py: Python<'_>, call: impl FnOnce() -> Result<T> + Send) -> PyResult<T> {
    if is_sanitized() {
        return hold_plain(py, call);
    }
    match catch_unwind(AssertUnwindSafe(call)) {
        Ok(Ok(value)) => Ok(value),
        outcome => finish(py, outcome),
    }
}

/// Calls the core with the GIL released, on the task's streams.
pub fn release<T: Send>(py: Python<'_>, call: impl FnOnce() -> Result<T> + Send) -> PyResult<T> {
    greenlets::wait_for_anothers_capture(py)?;
    let streams = TaskStreams::current(py)?;
    let streams = streams.as_ref().map(Bound::get);
    finish(py, gil_handoff::without_gil(py, || guarded(Gil::Released, streams, call)))
}

/// Calls the core to copy `nbytes`. A small copy takes less time than handing the GIL over and back.
pub fn copying<T: Send>(py: Python<'_>, nbytes: usize, call: impl FnOnce() -> Result<T> + Send) -> PyResult<T> {
    if nbytes < 64 << 10 { hold(py, call) } else { release(py, call) }
}

/// Runs code that may or may not hold the GIL, such as a deleter that another library calls.
pub fn unknown(work: impl FnOnce() + Send) {
    let mut work = Some(|| _ = with_state(Gil::Released, || catch_unwind(AssertUnwindSafe(work))));
    if is_sanitized() {
        Python::try_attach(|py| py.detach(|| work.take().map(|work| work())));
    }
    if let Some(work) = work {
        work();
    }
}

/// Drops a guard, which calls the driver to put a context back.
#[inline]
pub fn end<T>(_: Python<'_>, guard: T) {
    if is_sanitized() {
        with_state(Gil::Held, || rarely(|| drop(guard)));
    }
}

/// Inside `hold`, releases the GIL round a step that can wait.
pub fn waiting<T>(work: impl FnOnce() -> T) -> T {
    if STATE.get() == Gil::Released {
        return work();
    }
    // Neither the core's closures nor its guards hold Python objects.
    let work = SameThread(work);
    // SAFETY: the state is `Held` only while `hold` or `end` has the GIL.
    let py = unsafe { Python::assume_attached() };
    py.detach(|| SameThread(with_state(Gil::Released, { work }.0))).0
}

/// A callback's exception, on its way through the core to whichever caller it fails.
struct Thrown {
    error: PyErr,
    is_interruption: bool,
}

impl Cause for Thrown {
    fn is_interruption(&self) -> bool {
        self.is_interruption
    }
}

/// Runs Python code for the core, on any thread.
pub fn call_back(work: impl FnOnce(Python<'_>) -> PyResult<()>) -> Result<(), CallbackError> {
    let call = |py: Python<'_>| {
        let result = match FROM_SIGNAL_HANDLER.take() {
            Some(interruption) => {
                FROM_SIGNAL_HANDLER.set(Some(interruption.clone_ref(py)));
                Err(interruption)
            }
            None => interpreter::look_for_greenlets(py).and_then(|()| work(py)),
        };
        result.map_err(|error| {
            // Showing an exception can run Python code. See Note [Daemon threads at exit].
            let text = interpreter::call_in(py, "builtins", "str", (error.value(py),));
            let kind = error.get_type(py).qualname().map(|name| name.to_string()).unwrap_or_default();
            let reason = format!("{kind}: {}", text.map(|text| text.to_string()).unwrap_or_default());
            // KeyboardInterrupt and SystemExit are no failure of the body's, and must not be caught as one.
            let is_interruption = !error.is_instance_of::<PyException>(py);
            CallbackError::Failed { reason, thrown: Some(Arc::new(Thrown { error, is_interruption })) }
        })
    };
    let exiting = || Err(CallbackError::Failed { reason: "the interpreter is shutting down".to_owned(), thrown: None });
    with_state(Gil::Released, || Python::try_attach(call).unwrap_or_else(exiting))
}

/// Like `call_back`, where the core ignores a failure. A Ctrl-C that lands in `work` still ends this thread's call.
pub fn call_back_unchecked(work: impl FnOnce(Python<'_>) -> PyResult<()>) {
    let call = |py: Python<'_>| {
        if let Err(error) = interpreter::look_for_greenlets(py).and_then(|()| work(py))
            && !error.is_instance_of::<PyException>(py)
        {
            FROM_SIGNAL_HANDLER.set(Some(error));
        }
    };
    with_state(Gil::Released, || Python::try_attach(call));
}

/// Runs the handlers of any signals that have come, and says whether one raised an exception.
fn run_signal_handlers() -> bool {
    let run_handlers = || with_state(Gil::Released, || Python::try_attach(|py| py.check_signals().err())).flatten();
    let raised = FROM_SIGNAL_HANDLER.take().or_else(run_handlers);
    let was_raised = raised.is_some();
    if was_raised {
        FROM_SIGNAL_HANDLER.set(raised);
    }
    was_raised
}

#[inline]
fn finish<T>(py: Python<'_>, outcome: thread::Result<Result<T>>) -> PyResult<T> {
    match (outcome, FROM_SIGNAL_HANDLER.take()) {
        (Ok(Ok(value)), None) => Ok(value),
        (_, Some(raised)) => Err(raised),
        (Ok(Err(error)), None) => Err(to_exception(py, &error)),
        (Err(panic), None) => Err(errors::from_panic(py, &*panic)),
    }
}

#[cold]
fn to_exception(py: Python<'_>, error: &CudaError) -> PyErr {
    let exception = errors::from_core(py, error);
    let cause = cushare::ffi::thrown_by_callback(error);
    match cause.as_deref().and_then(|cause| (cause as &dyn Any).downcast_ref::<Thrown>()) {
        Some(thrown) if thrown.is_interruption => return thrown.error.clone_ref(py),
        Some(thrown) => exception.set_cause(py, Some(thrown.error.clone_ref(py))),
        None => {}
    }
    exception
}

pub fn this_thread() -> usize {
    // SAFETY: it has no preconditions.
    unsafe { libc::pthread_self() as usize }
}

fn is_first_thread() -> bool {
    // SAFETY: the call has no preconditions.
    let thread = unsafe { libc::syscall(libc::SYS_gettid) };
    thread == i64::from(std::process::id())
}

/// gevent gives Python's main thread a greenlet's `ident`, so the process's first thread counts too.
fn may_be_main_thread() -> bool {
    thread_local!(static IS_FIRST: bool = is_first_thread());
    this_thread() == MAIN_THREAD.load(Ordering::Relaxed) || IS_FIRST.with(|is_first| *is_first)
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
        interruptible: may_be_main_thread,
        interrupted: run_signal_handlers,
    });
    module.setattr("_panic", wrap_pyfunction!(_panic, module)?)
}
