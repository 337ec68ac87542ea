//! The native module of the Python package.
//!
//! Most of it is generated from src/cushare.udl by build.rs. The first group of modules below serves that code. The
//! second adds what UDL cannot say, as further methods of the generated classes; idioms.pyi holds their types.

#![allow(unexpected_cfgs, reason = "PyO3's `inventory` names a target that this compiler does not know")]

mod aio;
mod callback;
mod classes;
mod convert;
mod errors;
mod exit;
mod gil;
mod gil_handoff;
mod greenlets;
mod host;
mod interpreter;
mod overlap;
mod task_streams;
mod values;
mod wakeup;

mod array;
mod batch;
mod body;
mod context_block;
mod dlpack;
mod element;
mod encoder;
mod export;
mod folder;
mod import;
mod inputs;
mod kernel;
mod lease;
mod logging;
mod memory;
mod options;
mod pinned;
mod pipeline;
mod results;
mod run;
mod run_many;
mod scopes;
mod serve;
mod spec;
mod wheels;

#[allow(clippy::complexity, clippy::style, clippy::empty_docs, reason = "one template for all calls")]
#[allow(deprecated, reason = "Python has no `unsafe`, and its callers give their word by calling")]
#[allow(clippy::undocumented_unsafe_blocks, reason = "the template in bindings/generator gives the reason")]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/generated.rs"));
}

use pyo3::prelude::*;

/// The native part of cushare. Import `cushare` instead.
#[pymodule(gil_used = true)]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    generated::register(module)?;
    task_streams::install(module.py())?;
    scopes::register(module)?;
    context_block::install(module.py())?;
    aio::register(module)?;
    body::register(module)?;
    folder::register(module)?;
    serve::register(module)?;
    spec::register(module)?;
    logging::install(module)?;
    gil::install(module)?;
    exit::install(module)?;
    wheels::add_package_folders(module.py())?;
    module.setattr("_version", env!("CARGO_PKG_VERSION"))
}
