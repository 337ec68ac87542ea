//! A lane: its stream, memory and graphs, and the two ways in which it runs a plan.

use super::copier::{Copier, LARGEST_KERNEL_COPY, LaneMemory, Signals, WORD};
use super::graph::Graph;
use super::graph_cache::GraphCache;
use super::options::Options;
use super::plan::Plan;
use super::queue::Numbered;
use super::view::{Lane, Parts, Purpose};
use crate::base::{profile, stats::Counter, wait};
use crate::context::{ContextGuard, Shared};
use crate::error::{BodyError, CudaError, Result, bail};
use crate::memory::ordering::{self, Uses};
use crate::memory::{Allocation, Region, transfer};
use crate::stream::{StreamGuard, StreamRef, StreamSet, Timeline, capture};
use parking_lot::Mutex;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// How often a poll goes beyond the flag to the driver, which alone can tell of a fault.
const FAULT_CHECK_PERIOD: Duration = Duration::from_millis(2);

pub(super) type Body = dyn Fn(&Arc<Lane>) -> Result<(), BodyError> + Send + Sync;

/// What all the lanes of a pipeline run, and what they have learnt of it.
pub(super) struct Program {
    pub(super) body: Box<Body>,
    pub(super) options: Options,
    pub(super) counters: GraphCounters,
    /// Whether the body has been seen to put work on its lane's stream.
    pub(super) verified: AtomicBool,
}

#[derive(Default)]
pub(super) struct GraphCounters {
    pub(super) hits: AtomicUsize,
    pub(super) misses: AtomicUsize,
    pub(super) captures: AtomicUsize,
    pub(super) failed_captures: AtomicUsize,
    pub(super) evictions: AtomicUsize,
    pub(super) last_failure: Mutex<Option<String>>,
}

/// When a plan that has no graph gets one.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Capture {
    OnceItRecurs,
    Now,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Phase {
    /// Nothing is in flight, and there are no results.
    Fresh,
    /// The flag will be set.
    Running,
    Finished,
    /// Starting failed part of the way, so work may be in flight and the flag may never be set.
    Broken,
}

pub(super) struct CapturedPlan {
    graph: Graph,
    /// The plan with its outputs, if the body had to say what they are.
    completed_plan: Option<Plan>,
}

/// What one call of the body left on the stream.
struct Enqueued {
    completed_plan: Option<Plan>,
    /// Whether the SDK saw the body put work there.
    seen_work: bool,
    own_operations: usize,
}

/// Tells when a lane's run has finished, without holding the lane.
pub(super) struct Progress {
    signals: Signals,
    stream: Arc<Timeline>,
    point: u64,
    last_fault_check: Instant,
}

impl Progress {
    pub(super) fn has_finished(&mut self) -> Result<bool> {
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

pub(super) struct LaneState {
    pub(super) index: usize,
    pub(super) stream: StreamRef,
    pub(super) memory: LaneMemory,
    pub(super) phase: Phase,
    pub(super) graphs: GraphCache<Plan, CapturedPlan>,
    /// How much of the device's input may hold earlier requests' data. See Note [No stale data].
    pub(super) used_input_bytes: usize,
    /// How much of that the device knows of, and so will zero by itself.
    noted_input_bytes: usize,
    /// All of the lane's memory, since other libraries' kernels touch it unseen between the two copies.
    pub(super) uses: Uses,
}

impl Numbered for Box<LaneState> {
    fn index(&self) -> usize {
        self.index
    }
}

impl LaneState {
    pub(super) fn new(context: &Arc<Shared>, index: usize, options: &Options, bytes: (usize, usize)) -> Result<Self> {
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
            (memory.host_input.memory.clone(), false),
            (memory.input.memory.clone(), true),
            (memory.output.memory.clone(), true),
            (memory.host_output.memory.clone(), true),
            (memory.signals.0.clone(), true),
        ]);
        let graphs = GraphCache::new(options.max_graphs);
        Ok(Self { index, stream, memory, phase: Phase::Fresh, graphs, used_input_bytes: 0, noted_input_bytes: 0, uses })
    }

    pub(super) fn parts(&self) -> Parts {
        Parts { stream: self.stream.clone(), input: self.memory.input.clone(), output: self.memory.output.clone() }
    }

    /// Enqueues a zeroing of the device's input, from `start` to the end of what has been used.
    pub(super) fn clear_input_from(&mut self, start: usize) -> Result<()> {
        if self.used_input_bytes > start {
            transfer::fill(&self.stream, &self.memory.input.slice(start, self.used_input_bytes - start)?, &[0])?;
            self.used_input_bytes = start;
        }
        Ok(())
    }

    /// Enqueues a plan, and completes it if the body says what its outputs are. Nothing may be in flight.
    pub(super) fn start(&mut self, program: &Program, plan: &mut Plan, capture: Capture) -> Result<()> {
        let _range = profile::Range::begin(|| format!("{} lane {}", program.options.name, self.index));
        self.mark_broken();
        let _active = self.stream.core.activate()?;
        self.memory.signals.set_done(plan.is_vacuous());
        if !plan.is_vacuous() {
            let bytes_in = plan.bytes_in();
            if self.used_input_bytes > self.noted_input_bytes.min(bytes_in + LARGEST_KERNEL_COPY) {
                self.clear_input_from(bytes_in)?;
            }
            // The tail counts as zeroed only once the run is surely on its way.
            self.used_input_bytes = self.used_input_bytes.max(bytes_in);
            self.noted_input_bytes = 0;
            if let Some(completed_plan) = self.replay_or_call_body(program, plan, capture)? {
                *plan = completed_plan;
            }
            self.used_input_bytes = bytes_in;
            self.noted_input_bytes = bytes_in;
        }
        self.phase = Phase::Running;
        Ok(())
    }

    fn replay_or_call_body(&mut self, program: &Program, plan: &Plan, capture: Capture) -> Result<Option<Plan>> {
        let Program { options, counters, verified, .. } = program;
        if options.graphs
            && let Some(captured) = self.graphs.record_use(plan)
        {
            counters.hits.fetch_add(1, Relaxed);
            Counter::GraphHits.add(1);
            captured.graph.replay(&self.stream)?;
            return Ok(captured.completed_plan.clone());
        }
        counters.misses.fetch_add(1, Relaxed);
        Counter::GraphMisses.add(1);
        let enqueued = self.enqueue(program, plan, Purpose::Run)?;
        if enqueued.seen_work {
            verified.store(true, Relaxed);
        }
        // Only a capture shows whether another library's work went to this stream, so the first one is not put off.
        let is_due = options.capture_on_demand && (!verified.load(Relaxed) || self.graphs.deserves_graph(plan));
        // Libraries allocate and tune on a thread's first sight of a shape, so a capture always follows a direct run.
        if options.graphs && (capture == Capture::Now || is_due) {
            self.keep_graph(program, plan)?;
        }
        Ok(enqueued.completed_plan)
    }

    /// Enqueues the copy in, the body's work, the copy out and the signal.
    fn enqueue(&self, program: &Program, plan: &Plan, purpose: Purpose) -> Result<Enqueued> {
        let copier = self.stream.context.part::<Copier>()?;
        let mut own_operations = 0;
        ordering::submit(&self.stream, &self.uses, || {
            // SAFETY: `uses` covers the lane's memory, and `start` made the context current.
            own_operations +=
                unsafe { copier.copy_in(&self.memory, plan.copied_in(), plan.output_bytes(), self.stream.raw) }?;
            Ok(())
        })?;
        let view = Lane::new(self.index, self.parts(), plan, purpose, program.options.max_output_bytes);
        let seen_work = self.call_body(program, &view)?;
        // The body may have been the one to reset the context.
        self.stream.core.check()?;
        let full_plan = view.full_plan()?;
        ordering::submit(&self.stream, &self.uses, || {
            // SAFETY: as above.
            own_operations +=
                unsafe { copier.copy_out(&self.memory, full_plan.bytes_out(), plan.bytes_in(), self.stream.raw) }?;
            Ok(())
        })?;
        if plan.has_outputs {
            return Ok(Enqueued { completed_plan: None, seen_work, own_operations });
        }
        // `set_output_layouts` zeroed the outputs.
        own_operations += usize::from(full_plan.output_bytes() > 0);
        Ok(Enqueued { completed_plan: Some(full_plan.clone()), seen_work, own_operations })
    }

    /// Returns whether the SDK saw it put work on the stream.
    fn call_body(&self, program: &Program, view: &Arc<Lane>) -> Result<bool> {
        let guard = StreamGuard::new(ContextGuard::enter(&self.stream.context)?, self.stream.clone())?;
        let body = || catch_unwind(AssertUnwindSafe(|| (program.body)(view)));
        let confine = |stream| {
            self.memory.input.memory.confine(stream);
            self.memory.output.memory.confine(stream);
        };
        confine(program.options.graphs.then_some(&**self.stream));
        let (outcome, seen_work) = capture::watch_body(&self.stream, program.options.graphs, body);
        confine(None);
        view.close();
        guard.end_with_inner_scopes();
        let error: BodyError = match outcome {
            Ok(Ok(())) => return Ok(seen_work),
            Ok(Err(error)) => error,
            Err(panic) => {
                let text = panic.downcast_ref::<&str>().copied().or(panic.downcast_ref::<String>().map(String::as_str));
                format!("it panicked: {}", text.unwrap_or("no message")).into()
            }
        };
        // The SDK's own errors keep their type, so that a fault inside a body is still seen to be fatal.
        Err(error.downcast().map_or_else(|other| CudaError::Body(other.into()), |own| *own))
    }

    /// The request has already been served, so a failure to capture is only counted, unless it shows a real fault.
    fn keep_graph(&mut self, program: &Program, plan: &Plan) -> Result<()> {
        let counters = &program.counters;
        match self.capture(program, plan) {
            Ok(captured) => {
                counters.captures.fetch_add(1, Relaxed);
                if self.graphs.insert(plan, captured).is_some() {
                    counters.evictions.fetch_add(1, Relaxed);
                }
            }
            Err(error) if matches!(error, CudaError::WrongStream(_)) || error.is_interruption() => {
                program.verified.store(false, Relaxed);
                return Err(error);
            }
            Err(error) => {
                self.stream.core.check()?;
                self.graphs.note_failure(plan);
                counters.failed_captures.fetch_add(1, Relaxed);
                *counters.last_failure.lock() = Some(error.to_string());
            }
        }
        program.verified.store(true, Relaxed);
        Ok(())
    }

    fn capture(&self, program: &Program, plan: &Plan) -> Result<CapturedPlan> {
        let recording = self.stream.begin_capture()?;
        let enqueued = self.enqueue(program, plan, Purpose::Capture)?;
        let captured = recording.finish()?;
        if captured.graph.node_count()? <= enqueued.own_operations {
            bail!(
                WrongStream,
                "the pipeline's body put no work on its lane's stream, so its results would be stale: enqueue all of \
                 it on lane.stream"
            );
        }
        Ok(CapturedPlan { graph: Graph::new(captured, &self.stream)?, completed_plan: enqueued.completed_plan })
    }

    /// Says that work may be in flight which will not set the flag.
    pub(super) fn mark_broken(&mut self) {
        self.phase = Phase::Broken;
    }

    /// For a lane that is running.
    pub(super) fn progress(&self) -> Progress {
        Progress {
            signals: self.memory.signals.clone(),
            stream: Arc::clone(&self.stream),
            point: self.stream.latest(),
            last_fault_check: Instant::now(),
        }
    }

    /// Whether nothing is in flight, as far as the host knows without asking the driver.
    pub(super) fn is_settled(&self) -> bool {
        match self.phase {
            Phase::Fresh | Phase::Finished => true,
            Phase::Running => self.memory.signals.is_done(),
            Phase::Broken => false,
        }
    }

    /// Waits until nothing is in flight, or for `patience`. Returns whether nothing is.
    pub(super) fn settle(&mut self, patience: Option<Duration>) -> Result<bool> {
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
                let end = self.stream.present("waiting for a failed request")?;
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
