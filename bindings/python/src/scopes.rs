//! `with` on contexts and streams.
//!
//! The driver keeps the current context per thread, so a block's guard goes on a list of its thread. In an asyncio
//! task the current stream goes in `task_streams`. Elsewhere it is simply the thread's, which costs half as much.

use std::cell::RefCell;
use std::sync::Arc;

use cushare::{ContextGuard, Result, StreamGuard};
use pyo3::prelude::*;

use crate::convert::{self, Given};
use crate::generated::{Context, Stream};
use crate::task_streams::{Entry, Key, TaskStreams};
use crate::{errors, gil};

#[expect(dead_code, reason = "the guards are held for their drop")]
enum Guard {
    Context(ContextGuard),
    Stream(StreamGuard),
}

thread_local! {
    static BLOCKS: RefCell<Vec<(Key, Guard)>> = const { RefCell::new(Vec::new()) };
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
    let Some(block) = block else {
        let message = "this `with` block was not entered on this thread, so it cannot end here: end it where it began";
        return Err(errors::named(object.py(), "WrongThreadError", message.to_owned()));
    };
    gil::end(object.py(), block);
    Ok(())
}

#[inline]
pub fn enter_context(this: &Bound<'_, Context>) -> PyResult<()> {
    let context = &this.get().inner;
    let guard = gil::instant(this.py(), || context.enter())?;
    open(this, Guard::Context(guard));
    Ok(())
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
    module.add_class::<Scope>()?;
    module.add_function(wrap_pyfunction!(preserve_context, module)?)?;
    module.add_function(wrap_pyfunction!(device, module)?)?;
    module.setattr("_required_context", wrap_pyfunction!(_required_context, module)?)
}
