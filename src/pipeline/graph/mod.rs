//! Captured work, what it depends on, and which shapes get a graph.

mod cache;
mod capture_lock;
mod captured;
mod foreign_memory;

pub use captured::*;
pub(crate) use {cache::*, capture_lock::*, foreign_memory::*};
