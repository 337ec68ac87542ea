//! Running jobs on a lane. Nothing here knows of callers, or of how a lane is come by.

mod copier;
mod executor;
mod launch;
mod program;
mod replay_check;
mod state;
mod view;

pub use view::*;
pub(crate) use {copier::LARGEST_KERNEL_COPY, executor::*, launch::Capture, program::*, state::*};
