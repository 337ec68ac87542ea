//! What an asyncio task sleeps on while the core works.
//!
//! An `asyncio.Future` resumes its task through the loop's queue of callbacks, which costs more than all the rest of a
//! short call. This has the part of its interface that a task uses, and lets cushare/_aio.py resume the task itself.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyTuple};
use pyo3::{PyTraverseError, PyVisit};

use crate::interpreter;

#[pyclass(frozen, name = "_Wakeup", module = "cushare._native")]
pub struct Wakeup {
    event_loop: Py<PyAny>,
    /// The task clears this once it has gone to sleep.
    is_blocking: AtomicBool,
    /// The sleeping task's `contextvars.Context`, and the callback that resumes it.
    sleeper: Mutex<Option<(Py<PyAny>, Py<PyAny>)>>,
}

#[pymethods]
impl Wakeup {
    #[new]
    fn new(event_loop: Py<PyAny>) -> Self {
        Self { event_loop, is_blocking: AtomicBool::new(true), sleeper: Mutex::default() }
    }

    /// The context and the callback that resume the task, unless they have been taken already.
    fn take_sleeper(&self) -> Option<(Py<PyAny>, Py<PyAny>)> {
        self.sleeper.lock().take()
    }

    fn __await__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __iter__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __next__(this: Py<Self>) -> Option<Py<Self>> {
        this.get().is_blocking.load(Relaxed).then_some(this)
    }

    #[getter(_asyncio_future_blocking)]
    fn is_blocking(&self) -> bool {
        self.is_blocking.load(Relaxed)
    }

    #[setter(_asyncio_future_blocking)]
    fn set_blocking(&self, is_blocking: bool) {
        self.is_blocking.store(is_blocking, Relaxed);
    }

    fn get_loop(&self) -> &Py<PyAny> {
        &self.event_loop
    }

    #[pyo3(signature = (callback, *, context))]
    fn add_done_callback(&self, callback: Py<PyAny>, context: Py<PyAny>) {
        *self.sleeper.lock() = Some((context, callback));
    }

    fn result(&self) {}

    /// Resumes the task soon. Told that its future was not cancelled, the task then raises `CancelledError` itself.
    #[pyo3(signature = (msg = None))]
    fn cancel(this: &Bound<'_, Self>, msg: Option<Py<PyAny>>) -> PyResult<bool> {
        drop(msg);
        let py = this.py();
        if let Some((context, callback)) = this.get().take_sleeper() {
            let call_soon = this.get().event_loop.bind(py).getattr("call_soon")?;
            let arguments = PyTuple::new(py, [callback.bind(py), this.as_any()])?;
            interpreter::call_with(&call_soon, &arguments, Some(&[("context", context)].into_py_dict(py)?))?;
        }
        Ok(false)
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.event_loop)?;
        if let Some((context, callback)) = &*self.sleeper.lock() {
            visit.call(context)?;
            visit.call(callback)?;
        }
        Ok(())
    }

    fn __clear__(&self) {
        self.take_sleeper();
    }
}
