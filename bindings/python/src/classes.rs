//! The generated classes that are plain Python: exceptions, enums and dataclasses.

use std::ffi::CString;

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyDict;

static CLASSES: PyOnceLock<Py<PyDict>> = PyOnceLock::new();

/// Runs the generated source, and adds the named classes to the module.
pub fn define(module: &Bound<'_, PyModule>, source: &str, names: &[&str]) -> PyResult<()> {
    let py = module.py();
    let classes = CLASSES.get_or_try_init(py, || {
        let classes = PyDict::new(py);
        // Tracebacks and pickles then name the package, where users find the classes.
        classes.set_item("__name__", "cushare")?;
        py.run(&CString::new(source)?, Some(&classes), None)?;
        PyResult::Ok(classes.unbind())
    })?;
    names.iter().try_for_each(|&name| module.add(name, classes.bind(py).as_any().get_item(name)?))
}

pub fn class<'py>(py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyAny>> {
    CLASSES.get(py).expect("defined when the module was imported").bind(py).as_any().get_item(name)
}
