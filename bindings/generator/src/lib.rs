//! Writes the Python, Kotlin and Swift bindings from a UDL file, which UniFFI's own parser reads, and a table of rules.
//!
//! Python's is a PyO3 module that calls the Rust directly. Kotlin's and Swift's call the C functions that UniFFI makes
//! from the same file. Whatever a language cannot express is refused by name.

mod interface;
pub mod kotlin;
pub mod python;
mod rules;
pub mod swift;
