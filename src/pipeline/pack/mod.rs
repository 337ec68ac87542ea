//! Jobs, which of them can run together, and where their arrays then lie.

mod extent;
mod job;
mod packing;
mod plan;

pub use plan::*;
pub(crate) use {extent::*, job::*, packing::*};
