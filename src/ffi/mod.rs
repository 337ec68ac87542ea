//! The parts of `cushare.udl` that Rust callers do without. It serves the bindings, and is not a stable interface.
//!
//! The UDL's objects are the crate's own types. Where another language cannot have the Rust form (a guard that is
//! tied to a thread, a closure, an `unsafe` call), the UDL's form is an extension trait here. In those languages a
//! raw handle and a kernel's behaviour are the caller's word, as they are in every CUDA library.

#![allow(missing_docs)]

mod callbacks;
mod encoder;
mod job;
mod objects;
mod pipeline;
#[cfg(feature = "uniffi")]
pub(crate) mod scaffolding;
mod scope;
#[cfg(feature = "uniffi")]
mod wakeups;

pub use crate::base::exit::stop_for_exit;
pub use crate::base::wait::WaitHooks;

/// Host allocations that fail with an error, where Rust's own would abort.
pub mod heap {
    pub use crate::base::heap::*;
}

pub use crate::driver::libraries::add_package_folder;
pub use crate::encoder::any_family::*;
pub use crate::stream::capture::outside_body;
pub use callbacks::*;
pub use encoder::*;
pub use job::*;
pub use objects::*;
pub use pipeline::*;
pub use scope::*;

pub type Size = usize;
pub type Address = usize;

/// Installs the hooks, once for the process. Later calls change nothing.
pub fn set_wait_hooks(hooks: WaitHooks) {
    _ = crate::base::wait::HOOKS.set(hooks);
}
