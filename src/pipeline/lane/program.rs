//! What all the lanes of a pipeline run, and what they have learnt of it.

use super::Lane;
use crate::base::layout::{ElementType, Layout};
use crate::base::report;
use crate::error::{BodyError, CudaError};
use crate::pipeline::{options::Options, pack::Plan};
use crossbeam_utils::CachePadded;
use parking_lot::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

/// A body can give any number of reasons for refusing a graph, and only so many are logged.
const MAX_WARNINGS: usize = 16;

pub(crate) type Body = dyn Fn(&Arc<Lane>) -> Result<(), BodyError> + Send + Sync;

/// Given a lane whose run has finished, and a request's place in that run, fails if the body's own work refused it.
pub(crate) type Verdict = dyn Fn(usize, usize) -> Result<(), CudaError> + Send + Sync;

pub(crate) struct Program {
    /// No other pipeline has it, and it is not 0.
    pub(crate) id: usize,
    pub(crate) body: Box<Body>,
    verdict: Option<Box<Verdict>>,
    pub(crate) options: Options,
    pub(crate) counters: GraphCounters,
    /// Whether the body has been seen to put work on its lane's stream.
    pub(crate) verified: AtomicBool,
    /// It rises to discard every graph.
    pub(crate) generation: AtomicUsize,
    /// If set, a result that holds NaN or infinity is an error, which gives this as the cause.
    pub(crate) non_finite_cause: OnceLock<String>,
    warned_of: Mutex<Vec<String>>,
}

#[derive(Default)]
pub(crate) struct GraphCounters {
    pub(crate) hits: CachePadded<AtomicUsize>,
    pub(crate) misses: AtomicUsize,
    pub(crate) captures: AtomicUsize,
    pub(crate) failed_captures: AtomicUsize,
    pub(crate) evictions: AtomicUsize,
    /// Graphs dropped because they could have given a wrong answer.
    pub(crate) discards: AtomicUsize,
    pub(crate) last_failure: Mutex<Option<String>>,
}

impl Program {
    pub(crate) fn new(body: Box<Body>, verdict: Option<Box<Verdict>>, options: Options) -> Self {
        static NEXT_ID: AtomicUsize = AtomicUsize::new(1);
        Self {
            id: NEXT_ID.fetch_add(1, Relaxed),
            body,
            verdict,
            options,
            counters: GraphCounters::default(),
            verified: AtomicBool::new(false),
            generation: AtomicUsize::new(0),
            non_finite_cause: OnceLock::new(),
            warned_of: Mutex::default(),
        }
    }

    /// For the request at `place` in a run of `plan` that has finished on this lane.
    pub(crate) fn check_verdict(&self, lane: usize, plan: &Plan, place: usize) -> Result<(), CudaError> {
        match &self.verdict {
            Some(verdict) if !plan.is_vacuous() => verdict(lane, place),
            _ => Ok(()),
        }
    }

    /// Refuses NaN and infinity in one output, if asked to. Only float32 is looked at, as models' results are that.
    pub(crate) fn check_finite(&self, layout: &Layout, bytes: &[u8]) -> Result<(), CudaError> {
        let Some(cause) = self.non_finite_cause.get() else { return Ok(()) };
        let is_finite = |word: &[u8; 4]| f32::from_ne_bytes(*word).is_finite();
        if layout.element != ElementType::Float32 || bytes.as_chunks().0.iter().all(is_finite) {
            return Ok(());
        }
        Err(CudaError::Body(Arc::from(Box::from(format!("the result holds NaN or infinity: {cause}")))))
    }

    /// Logs a warning, unless there has been one on this topic.
    pub(crate) fn warn_once(&self, topic: &str, text: impl FnOnce() -> String) {
        let mut warned_of = self.warned_of.lock();
        if warned_of.len() >= MAX_WARNINGS || warned_of.iter().any(|known| known == topic) {
            return;
        }
        warned_of.push(topic.to_owned());
        drop(warned_of);
        report::warn(format!("{}: {}", self.options.name, text()));
    }

    pub(crate) fn has_warned(&self) -> bool {
        !self.warned_of.lock().is_empty()
    }

    pub(crate) fn count_failed_capture(&self, reason: &str) {
        self.counters.failed_captures.fetch_add(1, Relaxed);
        *self.counters.last_failure.lock() = Some(reason.to_owned());
    }

    pub(crate) fn warn_of_shared_buffer(&self, nbytes: usize) {
        self.warn_once("shared buffer", || {
            format!(
                "its lanes take turns, since they all may write one buffer of {nbytes} bytes: pass weights as \
                 buffer.readonly(), and allocate scratch in the body"
            )
        });
    }
}
