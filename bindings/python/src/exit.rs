//! Gets other threads out of pipelines' bodies before the interpreter shuts down.
//!
//! Note [Bodies at exit]
//! CPython ends a thread that asks for the GIL during shutdown by unwinding its stack: see Note [Daemon threads at
//! exit]. If the thread is inside PyTorch, or any C++ that takes the GIL back in a destructor, that aborts the process.
//! Bodies run on such threads whenever a program ends with requests pending.
//!
//! So once the last exit handler has run, no body may start, and those that are running get `SystemExit` and are waited
//! for. Their callers hear nothing until the interpreter has stopped, as if they had been ended like any daemon thread.

use std::ffi::c_long;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{mem, process, ptr, thread};

use parking_lot::Mutex;
use pyo3::exceptions::PySystemExit;
use pyo3::ffi;
use pyo3::prelude::*;

use crate::{errors, gil, interpreter};

/// A body sees `SystemExit` only between its calls into native code, and one of those may never return.
const PATIENCE: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_millis(1);

#[derive(Clone, Copy, PartialEq)]
struct Runner {
    /// A forked child inherits the list, and none of the threads.
    process: u32,
    thread: usize,
}

impl Runner {
    fn current() -> Self {
        Self { process: process::id(), thread: gil::this_thread() }
    }

    /// Has the thread raise an exception of this class in its next Python code. Null withdraws one not yet raised.
    fn set_exception(self, _: Python<'_>, class: *mut ffi::PyObject) {
        // SAFETY: the GIL is held, and the class is null or lives as long as the interpreter.
        unsafe { ffi::PyThreadState_SetAsyncExc(self.thread as c_long, class) };
    }
}

/// The threads that are in a body. The lock is taken only with the GIL held, and never while Python code runs.
static RUNNERS: Mutex<Vec<Runner>> = Mutex::new(Vec::new());
static EXIT_BEGAN: OnceLock<Instant> = OnceLock::new();

/// Runs a body's Python code, unless the program is ending.
pub fn run_body<T>(py: Python<'_>, call: impl FnOnce() -> PyResult<T>) -> PyResult<T> {
    let ending = || errors::named(py, "ClosedError", "the interpreter is shutting down".to_owned());
    if EXIT_BEGAN.get().is_some() {
        return Err(ending());
    }
    let runner = Runner::current();
    RUNNERS.lock().push(runner);
    let result = call();
    let mut runners = RUNNERS.lock();
    if let Some(index) = runners.iter().position(|other| *other == runner) {
        runners.swap_remove(index);
    }
    drop(runners);
    if EXIT_BEGAN.get().is_none() {
        return result;
    }
    runner.set_exception(py, ptr::null_mut());
    // A traceback holds the body's tensors, and freeing one lets go of the GIL in C++.
    mem::forget(result);
    Err(ending())
}

/// If the program is ending, waits until the interpreter has stopped, so that no caller sees its body's failure.
pub fn hold_back_failure() {
    let Some(began) = EXIT_BEGAN.get() else { return };
    gil::waiting(|| {
        // SAFETY: this may be asked at any time, and without the GIL.
        while unsafe { ffi::Py_IsInitialized() } != 0 && began.elapsed() < 2 * PATIENCE {
            thread::sleep(PAUSE);
        }
    });
}

fn other_runners(_: Python<'_>) -> Vec<Runner> {
    let current = Runner::current();
    let is_other = |runner: &Runner| runner.process == current.process && runner.thread != current.thread;
    RUNNERS.lock().iter().copied().filter(is_other).collect()
}

fn stop_bodies(py: Python<'_>) {
    let began = EXIT_BEGAN.get_or_init(Instant::now);
    for runner in other_runners(py) {
        runner.set_exception(py, py.get_type::<PySystemExit>().as_ptr());
    }
    while !other_runners(py).is_empty() && began.elapsed() < PATIENCE {
        py.detach(|| thread::sleep(PAUSE));
    }
}

/// Other exit handlers may still use pipelines. `atexit` drops its handlers once all have run, so this one acts then.
#[pyclass(frozen, name = "_ExitHandler", module = "cushare._native")]
#[derive(Default)]
struct ExitHandler {
    /// multiprocessing drops the handlers that a child inherits, without calling them.
    was_called: AtomicBool,
}

#[pymethods]
impl ExitHandler {
    fn __call__(&self) {
        self.was_called.store(true, Relaxed);
    }
}

impl Drop for ExitHandler {
    fn drop(&mut self) {
        if self.was_called.load(Relaxed) {
            Python::attach(stop_bodies);
        }
    }
}

/// Calls `work`, which does a body's work on another thread than the body's.
#[pyfunction]
fn _run_for_body(work: &Bound<'_, PyAny>) -> PyResult<()> {
    run_body(work.py(), || interpreter::call(work, ()).map(drop))
}

pub fn install(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.py().import("atexit")?.call_method1("register", (ExitHandler::default(),))?;
    // This comes before every exit handler in C, however new. If Python's table is full, the core's own handler serves.
    // SAFETY: the function calls no Python, and stays loaded as long as the process.
    unsafe { ffi::Py_AtExit(Some(cushare::ffi::stop_for_exit)) };
    module.setattr("_run_for_body", wrap_pyfunction!(_run_for_body, module)?)
}
