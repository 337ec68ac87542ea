//! The capture of a lane's stream, from its start to its graph.

use super::Timeline;
use super::capture::{self, Kept};
use crate::base::report;
use crate::driver::stream::RawGraph;
use crate::error::{CudaError, Result};
use std::sync::Arc;

/// A capture in progress on this thread. Dropping it throws the graph away. The context must stay current.
pub(crate) struct Recording(Option<Arc<Timeline>>);

/// A graph that is not yet instantiated. The context must stay current.
pub(crate) struct Captured {
    pub(crate) graph: RawGraph,
    pub(crate) kept: Vec<Kept>,
}

impl Recording {
    /// Starts to capture a lane's stream. The context must be current.
    pub(crate) fn begin(stream: &Arc<Timeline>) -> Result<Self> {
        stream.begin_capture()?;
        capture::start_log(stream.id);
        Ok(Self(Some(stream.clone())))
    }

    pub(crate) fn finish(mut self) -> Result<Captured> {
        Self::end(&self.0.take().expect("only `finish` and `drop` take it"))
    }

    fn end(stream: &Timeline) -> Result<Captured> {
        let log = capture::take_log().expect("`begin` started it");
        let alive = stream.core.check();
        if alive.as_ref().is_err_and(CudaError::is_terminal) {
            alive.clone()?;
        }
        let ended = stream.raw.end_capture();
        if ended.is_err() && stream.raw.is_capturing().unwrap_or(true) {
            // A stream that is left capturing would be lost to its lane for good.
            _ = stream.raw.end_capture().map(|graph| Captured { graph, kept: Vec::new() });
        }
        stream.capture_has_ended();
        let captured = Captured { graph: ended?, kept: log.kept };
        if let Some(error) = log.spoiled {
            return Err(error);
        }
        alive?;
        Ok(captured)
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        if let Some(stream) = self.0.take() {
            _ = Self::end(&stream);
        }
    }
}

impl Drop for Captured {
    fn drop(&mut self) {
        // SAFETY: this value owns the graph, and an instantiated graph does not depend on it.
        report::clean_up("destroying a graph", || Ok(unsafe { self.graph.destroy() }?));
    }
}
