//! The current streams of an asyncio task.
//!
//! They must follow the task across `await`, so they go in a context variable, and each call into the core makes them
//! the thread's for just that call.

use std::cell::Cell;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyDict;
use pyo3::{ffi, intern};
use smallvec::SmallVec;

use crate::interpreter;

thread_local!(static IN_BODY: Cell<bool> = const { Cell::new(false) });

/// The address of the object that a `with` block was opened on.
pub type Key = usize;

#[derive(Clone)]
pub struct Entry {
    /// There is none for a stream from `set_current_stream`.
    pub block: Option<Key>,
    /// A handle of its own, since a child task can outlive the block, and the user's handle with it.
    pub stream: Arc<cushare::Stream>,
}

pub type Entries = SmallVec<[Entry; 2]>;

/// The value of the context variable: the streams that a task has made current, innermost last. It never changes.
#[pyclass(frozen, name = "_TaskStreams", module = "cushare._native")]
pub struct TaskStreams(pub Entries);

/// How many exist. With none, a call need not read the variable.
static LIVE: AtomicUsize = AtomicUsize::new(0);
/// The variable's `get` and `set`. The C functions for them are not in the stable ABI.
static VARIABLE: PyOnceLock<(Py<PyAny>, Py<PyAny>)> = PyOnceLock::new();

impl Drop for TaskStreams {
    fn drop(&mut self) {
        LIVE.fetch_sub(1, Ordering::Relaxed);
    }
}

fn variable(py: Python<'_>) -> &(Py<PyAny>, Py<PyAny>) {
    VARIABLE.get(py).expect("made when the module was imported")
}

/// Importing asyncio takes longer than importing this package, so that is left to those who use it.
#[inline]
pub fn is_in_event_loop(py: Python<'_>) -> PyResult<bool> {
    static RUNNING_LOOP: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    if RUNNING_LOOP.get(py).is_none()
        && let Some(events) = interpreter::imported_as(intern!(py, "asyncio.events"))?
    {
        let _ = RUNNING_LOOP.set(py, events.getattr("_get_running_loop")?.unbind());
    }
    RUNNING_LOOP.get(py).map_or(Ok(false), |running_loop| Ok(!running_loop.bind(py).call0()?.is_none()))
}

impl TaskStreams {
    #[inline]
    pub fn current(py: Python<'_>) -> PyResult<Option<Bound<'_, Self>>> {
        if LIVE.load(Ordering::Relaxed) == 0 {
            return Ok(None);
        }
        let value = variable(py).0.bind(py).call0()?;
        if value.is_none() { Ok(None) } else { Ok(Some(value.cast_into()?)) }
    }

    fn entries(py: Python<'_>) -> PyResult<Option<Entries>> {
        Ok(Self::current(py)?.map(|streams| streams.get().0.clone()))
    }

    /// The entries to add to in a task, or in a thread that has inherited a task's. Elsewhere there are none.
    #[inline]
    pub fn of_task(py: Python<'_>) -> PyResult<Option<Entries>> {
        match Self::entries(py)? {
            None => Ok(is_in_event_loop(py)?.then(Entries::new)),
            inherited => Ok(inherited),
        }
    }

    pub fn set(py: Python<'_>, entries: Entries) -> PyResult<()> {
        let value = (!entries.is_empty()).then(|| {
            LIVE.fetch_add(1, Ordering::Relaxed);
            Self(entries)
        });
        let set = variable(py).1.as_ptr();
        let value = value.into_pyobject(py)?;
        // SAFETY: the GIL is held, the list of live objects ends with null, and the result is a new reference or null.
        // Unlike `call1` under the stable ABI, this makes no tuple.
        unsafe {
            let token = ffi::PyObject_CallFunctionObjArgs(set, value.as_ptr(), ptr::null_mut::<ffi::PyObject>());
            Bound::from_owned_ptr_or_err(py, token).map(drop)
        }
    }

    /// Runs a call into the core with these streams current.
    #[inline]
    pub fn around<T>(&self, call: impl FnOnce() -> T) -> T {
        // A stream is refused only when its context is beyond use. Calls in that context say so themselves.
        fn nest<T>(entries: &[Entry], call: impl FnOnce() -> T) -> T {
            let Some((outer, inner)) = entries.split_first() else { return call() };
            let _guard = outer.stream.make_current();
            nest(inner, call)
        }
        nest(&self.0, call)
    }
}

/// Runs a pipeline's body, for which the core has made the lane's stream current. The caller's must not override it.
pub fn as_body<T>(py: Python<'_>, body: impl FnOnce() -> PyResult<T>) -> PyResult<T> {
    let outer = TaskStreams::entries(py)?.unwrap_or_default();
    TaskStreams::set(py, Entries::new())?;
    let nested = IN_BODY.replace(true);
    let result = body();
    IN_BODY.set(nested);
    TaskStreams::set(py, outer)?;
    result
}

pub fn in_body() -> bool {
    IN_BODY.get()
}

pub fn install(py: Python<'_>) -> PyResult<()> {
    VARIABLE.get_or_try_init(py, || {
        let keywords = PyDict::new(py);
        keywords.set_item("default", py.None())?;
        let made = py.import("contextvars")?.call_method("ContextVar", ("cushare.streams",), Some(&keywords))?;
        PyResult::Ok((made.getattr("get")?.unbind(), made.getattr("set")?.unbind()))
    })?;
    Ok(())
}
