//! Python callables that the core calls.

use std::sync::{Arc, Weak};

use cushare::ffi::CallbackError;
use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use pyo3::{PyTraverseError, PyVisit};

use crate::convert::{Bad, FromPy};
use crate::{errors, gil, interpreter, task_streams};

/// The lock is taken only with the GIL held, and never while Python code runs.
pub struct Callback(Mutex<Option<Py<PyAny>>>);

impl FromPy for Arc<Callback> {
    fn from_py(value: &Bound<'_, PyAny>) -> Result<Self, Bad> {
        match value.is_callable() {
            true => Ok(Arc::new(Callback(Mutex::new(Some(value.clone().unbind()))))),
            false => Err(Bad::expected("a function", value)),
        }
    }
}

impl Callback {
    /// Calls it. Its exception travels in the error, and becomes the cause of the one that a caller gets.
    pub fn call<const N: usize>(
        &self,
        arguments: impl for<'py> FnOnce(Python<'py>) -> PyResult<[Bound<'py, PyAny>; N]>,
    ) -> Result<(), CallbackError> {
        self.call_through(|callable| {
            let py = callable.py();
            interpreter::call_with(callable, &PyTuple::new(py, arguments(py)?)?, None)
        })
    }

    /// The same, where `call` does the calling.
    pub fn call_through(
        &self,
        call: impl for<'py> FnOnce(&Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>>,
    ) -> Result<(), CallbackError> {
        gil::call_back(|py| {
            let callable = self.0.lock().as_ref().map(|callable| callable.bind(py).clone());
            let callable = callable.ok_or_else(|| errors::named(py, "ClosedError", "it was collected".to_owned()))?;
            let result = task_streams::as_body(py, || call(&callable))?;
            if !result.is_none()
                && matches!(result.get_type().name()?.to_str()?, "coroutine" | "generator" | "async_generator")
            {
                return Err(errors::invalid(py, "it must be a plain function, with no `async` or `yield`".to_owned()));
            }
            Ok(())
        })
    }
}

/// The callbacks that an object was made with. The core holds them, where the collector cannot look, so the object
/// reports them as its own: `self.pipeline = Pipeline(ctx, self.body)` is then a cycle like any other.
#[derive(Default)]
pub struct Owned(Mutex<Vec<Weak<Callback>>>);

impl Owned {
    pub fn adopt(&self, callback: Arc<Callback>) {
        self.0.lock().push(Arc::downgrade(&callback));
    }

    pub fn traverse(&self, visit: &PyVisit<'_>) -> Result<(), PyTraverseError> {
        self.0.lock().iter().filter_map(Weak::upgrade).try_for_each(|callback| visit.call(&*callback.0.lock()))
    }

    pub fn clear(&self) {
        let callbacks = std::mem::take(&mut *self.0.lock());
        for callback in callbacks.iter().filter_map(Weak::upgrade) {
            let callable = callback.0.lock().take();
            drop(callable);
        }
    }
}
