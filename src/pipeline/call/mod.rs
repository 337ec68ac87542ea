//! The caller's side. Every wait is a future, and dropping it cancels. A blocking call polls it on its own thread.

pub(crate) mod batch;
pub(crate) mod finish;
pub(crate) mod lease;
pub(crate) mod serve;
pub(crate) mod snapshot;
pub(crate) mod waiting;
pub(crate) mod warm_up;

pub use {batch::Batch, lease::Lease};
