//! Raising the package's exceptions.

use std::any::Any;

use pyo3::prelude::*;
use pyo3::types::PyType;

use crate::{classes, generated};

pub fn named(py: Python<'_>, class: &str, message: String) -> PyErr {
    match classes::class(py, class).and_then(|class| Ok(class.cast_into::<PyType>()?)) {
        Ok(class) => PyErr::from_type(class, message),
        Err(error) => error,
    }
}

pub fn invalid(py: Python<'_>, message: String) -> PyErr {
    named(py, "InvalidArgumentError", message)
}

pub fn from_core(py: Python<'_>, error: &cushare::CudaError) -> PyErr {
    let exception = named(py, generated::error_class(error), error.to_string());
    if let cushare::CudaError::Driver { call, code, .. } = error {
        let value = exception.value(py);
        if let Err(failure) = value.setattr("call", call).and_then(|()| value.setattr("code", code)) {
            return failure;
        }
    }
    exception
}

/// PyO3's own `PanicException` would escape `except Exception`.
pub fn from_panic(py: Python<'_>, payload: &(dyn Any + Send)) -> PyErr {
    let text = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref::<&str>().copied());
    named(py, "InternalError", format!("a bug in cushare: {}", text.unwrap_or("a panic with no message")))
}

pub fn is_ours(py: Python<'_>, error: &PyErr) -> bool {
    classes::class(py, "CudaError").is_ok_and(|base| error.is_instance(py, &base))
}
