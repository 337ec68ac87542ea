//! `with` on contexts and streams.
//!
//! The driver keeps the current context per thread, so a block's guard goes on a list of its thread. In an asyncio
//! task the current stream must follow the task across `await`, so it goes in a context variable, and each call into
//! the core makes it the thread's for just that call. Elsewhere it is simply the thread's, which costs half as much.

use std::cell::{Cell, RefCell};
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use cushare::{ContextGuard, Result, StreamGuard};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyDict;
use pyo3::{ffi, intern};
use smallvec::SmallVec;

use crate::convert::{self, Given};
use crate::generated::{Context, Stream};
use crate::{errors, gil, interpreter};

/// The address of the object that a `with` block was opened on.
type Key = usize;

#[expect(dead_code, reason = "the guards are held for their drop")]
enum Guard {
    Context(ContextGuard),
    Stream(StreamGuard),
}

thread_local! {
    static BLOCKS: RefCell<Vec<(Key, Guard)>> = const { RefCell::new(Vec::new()) };
    static IN_BODY: Cell<bool> = const { Cell::new(false) };
}

#[inline]
fn open<T>(object: &Bound<'_, T>, guard: Guard) {
    BLOCKS.with_borrow_mut(|blocks| blocks.push((object.as_ptr() as Key, guard)));
}

/// Ends the latest block that this thread opened on `object`.
#[inline]
pub fn close<T>(object: &Bound<'_, T>) -> PyResult<()> {
    let key = object.as_ptr() as Key;
    let block = BLOCKS.with_borrow_mut(|blocks| {
        let innermost = blocks.pop_if(|block| block.0 == key);
        innermost.or_else(|| Some(blocks.remove(blocks.iter().rposition(|block| block.0 == key)?)))
    });
    block.map(|block| gil::end(object.py(), block)).ok_or_else(|| {
        let message = "this `with` block was not entered on this thread, so it cannot end here: end it where it began";
        errors::named(object.py(), "WrongThreadError", message.to_owned())
    })
}

#[inline]
pub fn enter_context(this: &Bound<'_, Context>) -> PyResult<()> {
    let context = &this.get().inner;
    gil::instant(this.py(), || context.enter()).map(|guard| open(this, Guard::Context(guard)))
}

#[pymethods]
impl Context {
    /// Replaces the current stream of this task or thread, until the enclosing `with stream` ends if there is one.
    fn set_current_stream(&self, py: Python<'_>, stream: &Bound<'_, PyAny>) -> PyResult<()> {
        let stream: Arc<cushare::Stream> = convert::read(stream, "Context.set_current_stream: `stream`")?;
        let Some(mut entries) = TaskStreams::of_task(py)? else {
            return gil::hold(py, || self.inner.set_current_stream(&stream));
        };
        let stream = gil::hold_plain(py, || {
            // The core checks the stream. This scope then takes the change back, since it belongs to the task.
            let _scope = self.inner.current_stream()?.make_current()?;
            self.inner.set_current_stream(&stream)?;
            self.inner.current_stream()
        })?;
        let in_block = entries.iter().rposition(|entry| entry.block.is_some()).map_or(0, |block| block + 1);
        let replaced = |entry: &Entry| entry.stream.context().ok().as_ref() == Some(&self.inner);
        if let Some(index) = entries[in_block..].iter().position(replaced) {
            entries.remove(in_block + index);
        }
        entries.push(Entry { block: None, stream });
        TaskStreams::set(py, entries)
    }
}

#[pymethods]
impl Stream {
    /// Makes it the current stream of this task or thread, and its context current, until the block ends.
    fn __enter__(this: Bound<'_, Self>) -> PyResult<Bound<'_, Self>> {
        let py = this.py();
        let inner = &this.get().inner;
        let Some(mut entries) = TaskStreams::of_task(py)? else {
            open(&this, Guard::Stream(gil::instant(py, || inner.enter())?));
            return Ok(this);
        };
        let (guard, stream) = gil::instant(py, || Ok((inner.context()?.enter()?, inner.try_clone()?)))?;
        entries.push(Entry { block: Some(this.as_ptr() as Key), stream });
        TaskStreams::set(py, entries)?;
        open(&this, Guard::Context(guard));
        Ok(this)
    }

    #[pyo3(signature = (_type, _error, _traceback, /))]
    fn __exit__(this: &Bound<'_, Self>, _type: Given, _error: Given, _traceback: Given) -> PyResult<()> {
        if let Some(streams) = TaskStreams::current(this.py())?
            && let entries = &streams.get().0
            && let Some(block) = entries.iter().rposition(|entry| entry.block == Some(this.as_ptr() as Key))
        {
            let later_blocks = entries[block + 1..].iter().skip_while(|entry| entry.block.is_none());
            TaskStreams::set(this.py(), entries[..block].iter().chain(later_blocks).cloned().collect())?;
        }
        close(this)
    }
}

#[derive(Clone)]
struct Entry {
    /// There is none for a stream from `set_current_stream`.
    block: Option<Key>,
    /// A handle of its own, since a child task can outlive the block, and the user's handle with it.
    stream: Arc<cushare::Stream>,
}

type Entries = SmallVec<[Entry; 2]>;

/// The value of the context variable: the streams that a task has made current, innermost last. It never changes.
#[pyclass(frozen, name = "_TaskStreams", module = "cushare._native")]
pub struct TaskStreams(Entries);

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
    fn of_task(py: Python<'_>) -> PyResult<Option<Entries>> {
        match Self::entries(py)? {
            None => Ok(is_in_event_loop(py)?.then(Entries::new)),
            inherited => Ok(inherited),
        }
    }

    fn set(py: Python<'_>, entries: Entries) -> PyResult<()> {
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

#[derive(Clone, Copy)]
enum Change {
    Preserve,
    Device(Option<i32>),
    Require,
}

/// A change to the current context, for `with`. It can be used again, nested, and shared by threads.
#[pyclass(frozen, module = "cushare")]
struct Scope(Change);

#[pymethods]
impl Scope {
    fn __enter__(this: &Bound<'_, Self>) -> PyResult<()> {
        let change = this.get().0;
        let begin = || -> Result<_> {
            match change {
                Change::Preserve => cushare::preserve_context(),
                Change::Device(device) => cushare::device(device),
                Change::Require => cushare::require_context(),
            }
        };
        open(this, Guard::Context(gil::hold_plain(this.py(), begin)?));
        Ok(())
    }

    #[pyo3(signature = (_type, _error, _traceback, /))]
    fn __exit__(this: &Bound<'_, Self>, _type: Given, _error: Given, _traceback: Given) -> PyResult<()> {
        close(this)
    }

    fn __repr__(&self) -> String {
        match self.0 {
            Change::Preserve => "preserve_context()".to_owned(),
            Change::Device(device) => format!("device({})", device.map_or("None".to_owned(), |n| n.to_string())),
            Change::Require => "require_context".to_owned(),
        }
    }
}

/// For `with`: changes nothing, and undoes any change of context that the block makes. Needs no driver.
#[pyfunction]
fn preserve_context() -> Scope {
    Scope(Change::Preserve)
}

/// For `with`: enters a device's primary context. With `None` or -1 it does nothing and needs no driver.
#[pyfunction]
fn device(device: Given) -> PyResult<Scope> {
    Ok(Scope(Change::Device(device.read("device: `device`")?)))
}

#[pyfunction]
fn _required_context() -> Scope {
    Scope(Change::Require)
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    let py = module.py();
    VARIABLE.get_or_try_init(py, || {
        let keywords = PyDict::new(py);
        keywords.set_item("default", py.None())?;
        let made = py.import("contextvars")?.call_method("ContextVar", ("cushare.streams",), Some(&keywords))?;
        PyResult::Ok((made.getattr("get")?.unbind(), made.getattr("set")?.unbind()))
    })?;
    module.add_class::<Scope>()?;
    module.add_function(wrap_pyfunction!(preserve_context, module)?)?;
    module.add_function(wrap_pyfunction!(device, module)?)?;
    module.setattr("_required_context", wrap_pyfunction!(_required_context, module)?)
}
