//! Keeps other greenlets' work out of a capture.
//!
//! Greenlets share a thread, and so its current stream. If a body yields while it is being captured, whatever another
//! greenlet enqueued would become part of the graph. So that greenlet's call yields in turn, until the capture ends.

use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use pyo3::prelude::*;

use crate::{errors, interpreter};

const PATIENCE: Duration = Duration::from_secs(5);
const PAUSE_SECONDS: f64 = 0.0005;

/// Counts the threads that have a `CAPTURING`, so that other calls need not look.
static CAPTURES: AtomicUsize = AtomicUsize::new(0);
thread_local! {
    /// The address of the greenlet whose body this thread is capturing.
    static CAPTURING: Cell<Option<usize>> = const { Cell::new(None) };
}

fn current(py: Python<'_>) -> PyResult<Option<usize>> {
    let Some(module) = interpreter::imported(py, "greenlet")? else { return Ok(None) };
    Ok(Some(module.call_method0("getcurrent")?.as_ptr() as usize))
}

pub fn as_capture<T>(py: Python<'_>, body: impl FnOnce() -> PyResult<T>) -> PyResult<T> {
    let Some(greenlet) = current(py)? else { return body() };
    let outer = CAPTURING.replace(Some(greenlet));
    CAPTURES.fetch_add(1, Ordering::Relaxed);
    let result = body();
    CAPTURES.fetch_sub(1, Ordering::Relaxed);
    CAPTURING.set(outer);
    result
}

#[inline]
pub fn wait_for_anothers_capture(py: Python<'_>) -> PyResult<()> {
    if CAPTURES.load(Ordering::Relaxed) == 0 { Ok(()) } else { wait(py) }
}

#[cold]
fn wait(py: Python<'_>) -> PyResult<()> {
    let start = Instant::now();
    let this = current(py)?;
    // Other hubs patch `time.sleep`, which gevent does only if asked.
    let module = if interpreter::imported(py, "gevent")?.is_some() { "gevent" } else { "time" };
    while CAPTURING.get().is_some_and(|capturing| Some(capturing) != this) {
        if start.elapsed() > PATIENCE {
            let message = "a pipeline's body yielded to this greenlet while it was being captured, and has not been \
                           resumed: do not switch greenlets in a body, or pass graphs=False";
            return Err(errors::named(py, "CapturingError", message.to_owned()));
        }
        interpreter::call_in(py, module, "sleep", (PAUSE_SECONDS,))?;
    }
    Ok(())
}
