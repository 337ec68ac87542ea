//! Modules, compiling and its cache, argument checks, and launches.

mod args;
mod cache;
mod compile;
mod headers;
mod host_code;
mod image;
mod includes;
mod launch;
mod loaded;
mod loads;
mod module;
mod names;
mod outline;
mod signature;
mod target;
mod text;
mod variables;

pub use args::{Arg, Dim3};
pub(crate) use cache::check_folder;
pub use launch::Kernel;
pub(crate) use loaded::Loaded;
pub use module::Module;
pub(crate) use target::{check_driver, target_architecture};
