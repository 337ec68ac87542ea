//! What every layer needs and that knows nothing of CUDA.

pub(crate) mod access;
pub(crate) mod closeness;
pub(crate) mod exit;
pub(crate) mod folders;
pub(crate) mod heap;
pub(crate) mod layout;
pub(crate) mod process;
pub(crate) mod profile;
pub(crate) mod queue;
pub(crate) mod report;
pub(crate) mod scopes;
pub(crate) mod slot;
pub(crate) mod stats;
pub(crate) mod sync;
#[cfg(feature = "encoder")]
pub(crate) mod threads;
pub(crate) mod wait;
