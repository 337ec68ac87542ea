//! A PyO3 module and its type stubs.
//!
//! Interfaces become native classes. Records, enums and errors become plain Python (dataclasses, enums, exceptions),
//! from one text that the module runs and the stubs repeat. A trait with one method becomes a callable.
//!
//! The Rust output is compiled inside bindings/python, whose modules convert the values and handle the GIL.

mod model;
mod module;
mod text;
mod types;

use anyhow::Result;

#[derive(Debug)]
pub struct Output {
    /// The PyO3 classes and functions.
    pub rust: String,
    /// The module's `.pyi` file.
    pub stubs: String,
}

/// `idioms` holds the stubs of the hand-written part. Its classes are merged with the generated ones of their name.
pub fn generate(udl: &str, rules: &str, idioms: &str) -> Result<Output> {
    let model = model::Model::read(udl, rules)?;
    let values = text::values(&model)?;
    Ok(Output { rust: module::module(&model, &values)?, stubs: text::stubs(&model, &values, idioms)? })
}
