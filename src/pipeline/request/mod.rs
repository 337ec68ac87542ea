//! What a caller asks for, and what a pipeline declares that it takes.

mod arrays;
mod declaration;
mod spec;

pub(crate) use declaration::*;
pub use {arrays::*, spec::*};
