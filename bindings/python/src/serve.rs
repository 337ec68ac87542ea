//! The server, for `python -m cushare serve`.

use pyo3::prelude::*;
use std::ffi::OsString;

/// Runs the server's command line, and returns its exit status.
#[pyfunction]
fn _serve(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
    py.detach(|| cushare_server::run(arguments))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.setattr("_serve", wrap_pyfunction!(_serve, module)?)
}
