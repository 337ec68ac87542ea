//! A lane: its stream, memory and graphs, one call of the body on it, and waiting for its work.

use super::copier::{Copier, LaneMemory, Signals};
use super::{GraphNotes, Lane, Parts, Program, Purpose};
use crate::base::access::Access;
use crate::base::wait;
use crate::context::{ContextGuard, Shared};
use crate::error::{BodyError, CudaError, Result};
use crate::memory::ordering::{self, Uses};
use crate::memory::turns::{Turns, Writer};
use crate::memory::{Allocation, Region, Scratch, transfer};
use crate::pipeline::graph::{DirectRun, Graph, GraphCache};
use crate::pipeline::pack::{Plan, WORD};
use crate::pipeline::{options::Options, queue::Numbered};
use crate::stream::capture::{self, Observed};
use crate::stream::{StreamGuard, StreamRef, StreamSet, Timeline};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// How often a poll goes beyond the flag to the driver, which alone can tell of a fault.
const FAULT_CHECK_PERIOD: Duration = Duration::from_millis(2);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Phase {
    /// Nothing is in flight, and there are no results.
    Fresh,
    /// The flag will be set.
    Running,
    Finished,
    /// Starting failed part of the way, so work may be in flight and the flag may never be set.
    Broken,
}

pub(crate) struct CapturedPlan {
    pub(crate) graph: Graph,
    /// The plan with its outputs, if the body had to say what they are.
    pub(crate) completed_plan: Option<Plan>,
    pub(crate) trust: Trust,
    /// See `GraphNotes`.
    pub(crate) inner_tolerance: f64,
}

/// Whether a graph is known to hold all of the body's work.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Trust {
    Full,
    /// It has yet to be compared with a direct run, on inputs other than those with this digest.
    Unchecked {
        digest: Option<u64>,
    },
}

/// What one call of the body left on the stream.
pub(crate) struct Enqueued {
    pub(crate) completed_plan: Option<Plan>,
    /// The operations that the SDK saw the body put there.
    pub(crate) body_operations: usize,
    /// The copies in and out.
    pub(crate) own_operations: usize,
    pub(crate) notes: GraphNotes,
}

/// Tells when a lane's run has finished, without holding the lane.
pub(crate) struct Progress {
    signals: Signals,
    stream: Arc<Timeline>,
    point: u64,
    last_fault_check: Instant,
}

impl Progress {
    pub(crate) fn has_finished(&mut self) -> Result<bool> {
        if self.signals.is_done() {
            return Ok(true);
        }
        if self.last_fault_check.elapsed() < FAULT_CHECK_PERIOD {
            return Ok(false);
        }
        self.last_fault_check = Instant::now();
        self.stream.has_reached(self.point)
    }
}

pub(crate) struct LaneState {
    pub(crate) index: usize,
    pub(crate) stream: StreamRef,
    pub(crate) memory: LaneMemory,
    pub(crate) phase: Phase,
    pub(crate) graphs: GraphCache<Plan, CapturedPlan>,
    pub(crate) scratch: Scratch,
    /// What another library holds for the graphs.
    pub(crate) foreign_graph_bytes: usize,
    /// The program's generation in which the graphs were made.
    pub(crate) generation: usize,
    /// Whether the next start has been found to be a replay, and is on a thread that must not call the body.
    pub(crate) is_committed_to_replay: bool,
    /// Whether the body's latest call used a buffer that was closed.
    pub(crate) met_closed_buffer: bool,
    /// Why the body's latest call refused a graph, if it then stopped the capture by failing.
    pub(crate) refusal_by_failed_body: Option<String>,
    /// How much of the device's input may hold earlier requests' data. See Note [No stale data].
    pub(crate) used_input_bytes: usize,
    /// How much of that the device knows of, and so will zero by itself.
    pub(crate) noted_input_bytes: usize,
    /// All of the lane's memory, since other libraries' kernels touch it unseen between the two copies.
    pub(crate) uses: Uses,
}

impl Numbered for Box<LaneState> {
    fn index(&self) -> usize {
        self.index
    }
}

impl LaneState {
    pub(crate) fn new(context: &Arc<Shared>, index: usize, options: &Options, bytes: (usize, usize)) -> Result<Self> {
        context.part::<Copier>()?;
        let stream = StreamRef { context: context.clone(), claim: context.part::<StreamSet>()?.claim_for_lane()? };
        let (bytes_in, bytes_out) = bytes;
        let on_device = |nbytes| Allocation::on_device(context.clone(), &stream, nbytes, None).map(Region::whole);
        let pinned = |nbytes| Allocation::pinned(context.clone(), nbytes, None).map(Region::whole);
        let input = on_device(bytes_in + WORD)?;
        // The pool's memory may have been another pipeline's.
        transfer::fill(&stream, &input, &[0])?;
        let memory = LaneMemory {
            input: input.slice(0, bytes_in)?,
            used_end: input.device() + bytes_in,
            output: on_device(bytes_out)?,
            host_input: pinned(bytes_in)?,
            host_output: pinned(bytes_out)?,
            signals: Signals::new(context, options.max_packed_requests.max(1))?,
        };
        let uses = Uses::of([
            (memory.host_input.memory.clone(), Access::Read),
            (memory.input.memory.clone(), Access::Write),
            (memory.output.memory.clone(), Access::Write),
            (memory.host_output.memory.clone(), Access::Write),
            (memory.signals.0.clone(), Access::Write),
        ]);
        Ok(Self {
            index,
            stream,
            memory,
            phase: Phase::Fresh,
            graphs: GraphCache::new(options.max_graphs),
            scratch: Scratch::default(),
            foreign_graph_bytes: 0,
            generation: 0,
            is_committed_to_replay: false,
            met_closed_buffer: false,
            refusal_by_failed_body: None,
            used_input_bytes: 0,
            noted_input_bytes: 0,
            uses,
        })
    }

    /// Lends out the pinned memory of the inputs. A lane's end is known from its flag, so the history is not asked.
    pub(crate) fn write_staging<T>(&self, write: impl FnOnce(&mut [u8]) -> T) -> T {
        assert!(self.is_settled(), "a lane's inputs are staged between runs");
        // SAFETY: only this lane's runs use the memory, and none is in flight.
        unsafe { self.memory.host_input.write_pinned_now(write) }
    }

    pub(crate) fn read_staging<T>(&self, read: impl FnOnce(&[u8]) -> T) -> T {
        // SAFETY: the GPU never writes it.
        unsafe { self.memory.host_input.read_pinned_now(read) }
    }

    /// Lends out the pinned memory of the outputs.
    pub(crate) fn read_results<T>(&self, read: impl FnOnce(&[u8]) -> T) -> T {
        assert!(self.is_settled(), "a lane's results are read after its run");
        // SAFETY: only this lane's runs use the memory, and none is in flight.
        unsafe { self.memory.host_output.read_pinned_now(read) }
    }

    pub(crate) fn parts(&self) -> Parts {
        Parts { stream: self.stream.clone(), input: self.memory.input.clone(), output: self.memory.output.clone() }
    }

    /// Enqueues a zeroing of the device's input, from `start` to the end of what has been used.
    pub(crate) fn clear_input_from(&mut self, start: usize) -> Result<()> {
        if self.used_input_bytes > start {
            transfer::fill(&self.stream, &self.memory.input.slice(start, self.used_input_bytes - start)?, &[0])?;
            self.used_input_bytes = start;
        }
        Ok(())
    }

    pub(crate) fn writer(&self, program: &Program) -> Writer {
        Writer { pipeline: program.id, lane: self.index }
    }

    /// Enqueues a plan by calling the body. The context must be current.
    pub(crate) fn run_directly(&mut self, program: &Program, plan: &Plan) -> Result<Enqueued> {
        let _no_captures = DirectRun::begin()?;
        let turns = Turns::begin(self.writer(program));
        let enqueued = self.enqueue(program, plan, Purpose::Run);
        if let Some(nbytes) = turns.end() {
            program.warn_of_shared_buffer(nbytes);
        }
        enqueued
    }

    /// Enqueues the copy in, the body's work, the copy out and the signal.
    pub(crate) fn enqueue(&mut self, program: &Program, plan: &Plan, purpose: Purpose) -> Result<Enqueued> {
        let context = self.stream.context.clone();
        let copier = context.part::<Copier>()?;
        let mut own_operations = 0;
        let copies = !program.options.body_uses_host_memory;
        let mut parts = self.parts();
        if copies {
            ordering::submit(&self.stream, &self.uses, || {
                // SAFETY: `uses` covers the lane's memory, and `start` made the context current.
                own_operations +=
                    unsafe { copier.copy_in(&self.memory, plan.copied_in(), plan.output_bytes(), self.stream.raw) }?;
                Ok(())
            })?;
        } else {
            parts.input = self.memory.host_input.clone();
            parts.output = self.memory.host_output.clone();
        }
        let view = Lane::new(self.index, parts, plan, purpose, program.options.max_output_bytes);
        let body_operations = self.call_guarded(program, &view)?.operations;
        // The body may have been the one to reset the context.
        self.stream.core.check()?;
        let full_plan = view.full_plan()?;
        let bytes_out = if copies { full_plan.bytes_out() } else { 0 };
        ordering::submit(&self.stream, &self.uses, || {
            // SAFETY: `uses` covers the lane's memory, and `start` made the context current.
            own_operations += unsafe { copier.copy_out(&self.memory, bytes_out, plan.bytes_in(), self.stream.raw) }?;
            Ok(())
        })?;
        let notes = std::mem::take(&mut *view.notes.lock());
        if plan.has_outputs {
            return Ok(Enqueued { completed_plan: None, body_operations, own_operations, notes });
        }
        // `set_output_layouts` zeroed the outputs.
        own_operations += usize::from(full_plan.output_bytes() > 0);
        Ok(Enqueued { completed_plan: Some(full_plan.clone()), body_operations, own_operations, notes })
    }

    fn call_guarded(&mut self, program: &Program, view: &Arc<Lane>) -> Result<Observed> {
        let guard = StreamGuard::new(ContextGuard::enter(&self.stream.context)?, self.stream.clone())?;
        let body = || catch_unwind(AssertUnwindSafe(|| (program.body)(view)));
        let confine = |stream| {
            self.memory.input.memory.confine(stream);
            self.memory.output.memory.confine(stream);
        };
        confine(program.options.graphs.then_some(&**self.stream));
        let (outcome, observed) = capture::watch_body(self.stream.id, program.options.graphs, body);
        confine(None);
        view.close();
        guard.end_with_inner_scopes();
        self.met_closed_buffer = observed.met_closed_buffer;
        self.refusal_by_failed_body = None;
        let error: BodyError = match outcome {
            Ok(Ok(())) => return Ok(observed),
            Ok(Err(error)) => error,
            Err(panic) => {
                let text = panic.downcast_ref::<&str>().copied().or(panic.downcast_ref::<String>().map(String::as_str));
                format!("it panicked: {}", text.unwrap_or("no message")).into()
            }
        };
        self.refusal_by_failed_body = view.notes.lock().refusal.take();
        // The SDK's own errors keep their type.
        let error = error.downcast().map_or_else(|other| CudaError::Body(other.into()), |own| *own);
        // Another library may have met a fault first, and reported it in its own way.
        match self.stream.core.probe() {
            Err(fault @ CudaError::Fatal(_)) if !error.is_interruption() => Err(fault),
            _ => Err(error),
        }
    }

    /// Says that work may be in flight which will not set the flag.
    pub(crate) fn mark_broken(&mut self) {
        self.phase = Phase::Broken;
    }

    /// For a lane that is running.
    pub(crate) fn progress(&self) -> Progress {
        Progress {
            signals: self.memory.signals.clone(),
            stream: Arc::clone(&self.stream),
            point: self.stream.latest(),
            last_fault_check: Instant::now(),
        }
    }

    /// Whether nothing is in flight, as far as the host knows without asking the driver.
    pub(crate) fn is_settled(&self) -> bool {
        match self.phase {
            Phase::Fresh | Phase::Finished => true,
            Phase::Running => self.memory.signals.is_done(),
            Phase::Broken => false,
        }
    }

    /// Waits until nothing is in flight, or for `patience`. Returns whether nothing is.
    pub(crate) fn settle(&mut self, patience: Option<Duration>) -> Result<bool> {
        match self.phase {
            Phase::Running => {
                if !wait::briefly(|| self.memory.signals.is_done()) {
                    let mut progress = self.progress();
                    if !wait::sleep_until(patience, || progress.has_finished())? {
                        return Ok(false);
                    }
                }
                self.phase = Phase::Finished;
            }
            Phase::Broken => {
                let end = self.stream.tail_to_wait_for("waiting for a failed request")?;
                if !wait::sleep_until(patience, || self.stream.has_reached(end))? {
                    return Ok(false);
                }
                self.phase = Phase::Fresh;
            }
            Phase::Fresh | Phase::Finished => {}
        }
        Ok(true)
    }
}
