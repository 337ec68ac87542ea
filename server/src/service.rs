//! What all requests share.

use crate::metrics::Metrics;
use crate::models::Models;
use crate::options::Options;
use crate::quota::Quota;
use std::error::Error;
use std::sync::Arc;
use tokio::sync::Semaphore;

/// Up to this, parsing or writing takes under a millisecond, and is done on the thread that has the connection.
const BRIEF_BYTES: usize = 256 << 10;
/// Each long step can take several times its input for a moment, which no quota counts.
const LONG_STEPS_AT_ONCE: usize = 3;

pub(crate) struct Service {
    pub(crate) options: Options,
    pub(crate) models: Arc<Models>,
    pub(crate) metrics: Metrics,
    pub(crate) memory: Quota,
    pub(crate) inputs: Quota,
    pub(crate) connections: Quota,
    long_steps: Semaphore,
}

impl Service {
    pub(crate) fn load(options: Options) -> Result<Self, Box<dyn Error>> {
        let models = Arc::new(Models::load(&options.models)?);
        let memory = Quota::new(options.max_memory_mib << 20);
        let inputs = Quota::new(options.max_waiting);
        let connections = Quota::new(options.max_connections);
        let quotas = vec![
            ("http_memory_bytes", "Memory that requests hold or have been promised.", memory.clone()),
            ("http_inputs", "Inputs that wait for their answers.", inputs.clone()),
            ("http_connections", "Open connections.", connections.clone()),
        ];
        let metrics = Metrics::new(models.clone(), quotas);
        Ok(Self {
            options,
            models,
            metrics,
            memory,
            inputs,
            connections,
            long_steps: Semaphore::new(LONG_STEPS_AT_ONCE),
        })
    }

    /// Runs a step that computes over this many bytes. A long one takes its turn, and holds up no other connection.
    pub(crate) async fn compute<T>(&self, bytes: usize, step: impl FnOnce() -> T) -> T {
        if bytes <= BRIEF_BYTES {
            return step();
        }
        let turn = self.long_steps.acquire().await;
        let result = tokio::task::block_in_place(step);
        drop(turn);
        // This lets a time-out or a hang-up be seen between one long step and the next.
        tokio::task::yield_now().await;
        result
    }
}
