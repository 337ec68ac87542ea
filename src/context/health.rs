//! Whether the process can still use the GPU.

use super::registry;
use crate::base::process;
use crate::error::{CudaError, Result};

/// What is left of the process's use of the GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Health {
    /// Nothing has gone wrong.
    Healthy,
    /// A context was reset or destroyed. Open it again and make new objects.
    ContextLost,
    /// A fault has ended all GPU use, or the driver fails to answer. Restart the process.
    Fatal,
    /// The process was forked after CUDA was used. Spawn it instead.
    Forked,
}

/// A state of health and its cause.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct HealthReport {
    /// The state.
    pub state: Health,
    /// The first error that led to it. There is none when healthy.
    pub cause: Option<String>,
}

impl HealthReport {
    pub(super) fn of(probe: Result<()>) -> Self {
        let (state, cause) = match probe {
            Err(CudaError::ContextLost(cause)) => (Health::ContextLost, Some(cause)),
            Err(CudaError::Fatal(cause) | CudaError::Closed(cause)) => (Health::Fatal, Some(cause)),
            Err(CudaError::Forked(cause)) => (Health::Forked, Some(cause)),
            Err(other) => (Health::Fatal, Some(format!("the driver failed a probe: {other}"))),
            Ok(()) => (Health::Healthy, None),
        };
        Self { state, cause }
    }
}

/// Whether the process can still use the GPU. It asks the driver about each open context, which takes a few
/// microseconds and never waits for work, so it suits a liveness probe. It opens nothing itself.
pub fn health() -> HealthReport {
    HealthReport::of(process::check().and_then(|()| {
        let probes: Vec<_> = registry::in_use().iter().map(|shared| shared.core.probe()).collect();
        process::check()?;
        probes.into_iter().collect()
    }))
}
