//! The body of a file's pipeline: what a run is given, and the guards round it.

use super::arrays::Feeds;
use super::cpu;
use super::cuda::CudaModel;
use super::guards::Guards;
use super::session::Session;
use super::verdicts::Verdicts;
use crate::error::Result;
use crate::pipeline::{ArraySpec, Lane, MadeBody};
use crate::stream::StreamRef;
use std::sync::Arc;

pub(super) enum Provider {
    Cpu(Session),
    Cuda(Box<CudaModel>),
}

pub(super) struct Body {
    pub(super) provider: Provider,
    pub(super) feeds: Feeds,
    pub(super) inputs: Vec<ArraySpec>,
    pub(super) guards: Arc<Guards>,
    /// A packed file has only operators that are known to keep to their stream.
    pub(super) skips_replay_check: bool,
}

impl Body {
    fn run(&self, lane: &Lane, verdicts: Option<&Verdicts>) -> Result<()> {
        self.guards.check_sizes(&self.inputs, &lane.signature().inputs)?;
        lane.notes.lock().skips_replay_check = self.skips_replay_check;
        let outcome = match &self.provider {
            Provider::Cpu(session) => cpu::run(session, &self.feeds, lane, verdicts),
            Provider::Cuda(model) => model.run(&self.feeds, lane, verdicts),
        };
        outcome.map_err(|error| self.guards.explain(error))
    }

    pub(super) fn finish(self, streams: Vec<StreamRef>, max_requests: usize) -> Result<MadeBody> {
        let allows_graphs = matches!(&self.provider, Provider::Cuda(model) if model.allows_graphs());
        if self.guards.marks.is_empty() {
            return Ok(MadeBody {
                body: Box::new(move |lane| Ok(self.run(lane, None)?)),
                allows_graphs,
                verdict: None,
            });
        }
        let given = Arc::new(Verdicts::new(self.guards.clone(), streams, max_requests)?);
        let read = given.clone();
        Ok(MadeBody {
            body: Box::new(move |lane| Ok(self.run(lane, Some(&given))?)),
            allows_graphs,
            verdict: Some(Box::new(move |lane, place| read.check(lane, place))),
        })
    }
}
