//! Starts a plan on a lane, by a replay or a direct run, and decides which plans get a graph and keep it.
//!
//! A replay gives what a direct run would, or the shape runs directly, with one warning. A graph is refused if its
//! nodes show that it could go stale, dropped when memory that it points at goes, and, where another library took
//! part, compared once with a direct run. Making a graph never fails a valid request.

use super::replay_check::{self, Comparison};
use super::{CapturedPlan, LARGEST_KERNEL_COPY, LaneState, Phase, Program, Purpose, Trust};
use crate::base::{profile, stats::Counter};
use crate::error::{CudaError, Result, bail};
use crate::memory::turns::{Turns, Writer};
use crate::pipeline::graph::{self, CaptureTurn, Dependencies, Graph, Inspection, Validity};
use crate::pipeline::pack::Plan;
use crate::stream::{Recording, StreamRef};
use rustc_hash::FxHashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// How long a capture waits for other bodies' long direct runs: when warming up, and when it is a pipeline's first.
const WARM_UP_PATIENCE: Duration = Duration::from_secs(60);
const FIRST_CAPTURE_PATIENCE: Duration = Duration::from_secs(5);
/// A pipeline that has called its body this often, and has no graph, says so.
const BUSY: usize = 1000;

/// When a plan that has no graph gets one.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Capture {
    OnceItRecurs,
    Now,
}

enum Attempt {
    Captured(Box<CapturedPlan>),
    /// The body itself asked for it to be made again.
    Discarded,
    Refused(String),
}

fn replay(captured: &CapturedPlan, stream: &StreamRef, program: &Program, writer: Writer) -> Result<Option<Plan>> {
    program.counters.hits.fetch_add(1, Relaxed);
    Counter::GraphHits.add(1);
    let turns = captured.graph.dependencies.writes_users_memory().then(|| Turns::begin(writer));
    captured.graph.replay(stream)?;
    if let Some(nbytes) = turns.and_then(Turns::end) {
        program.warn_of_shared_buffer(nbytes);
    }
    Ok(captured.completed_plan.clone())
}

impl LaneState {
    /// Whether `start` would only follow a small copy, and launch a graph. If so, call it next, with this plan.
    pub(crate) fn commit_to_quick_replay(&mut self, program: &Program, plan: &Plan) -> bool {
        let is_ready = |captured: &CapturedPlan| {
            let dependencies = &captured.graph.dependencies;
            if captured.trust != Trust::Full || dependencies.must_wait_for_turn() {
                return false;
            }
            let active = (!dependencies.foreign.is_empty()).then(|| self.stream.core.activate());
            let Ok(_active) = active.transpose() else { return false };
            matches!(dependencies.validity(), Ok(Validity::Valid))
        };
        let is_current = self.generation == program.generation.load(Relaxed);
        let is_small = !plan.placement.inputs_on_device && plan.bytes_in() <= LARGEST_KERNEL_COPY;
        self.is_committed_to_replay = is_small && is_current && self.graphs.get(plan).is_some_and(is_ready);
        self.is_committed_to_replay
    }

    /// Enqueues a plan, and completes it if the body says what its outputs are. Nothing may be in flight.
    pub(crate) fn start(&mut self, program: &Program, plan: &mut Plan, capture: Capture) -> Result<()> {
        let _range = profile::Range::begin(|| format!("{} lane {}", program.options.name, self.index));
        let is_committed = std::mem::take(&mut self.is_committed_to_replay);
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
            if !is_committed {
                self.drop_earlier_generation(program);
            }
            if let Some(completed_plan) = self.replay_or_call_body(program, plan, capture, is_committed)? {
                *plan = completed_plan;
            }
            self.used_input_bytes = bytes_in;
            self.noted_input_bytes = bytes_in;
        }
        self.phase = Phase::Running;
        Ok(())
    }

    fn drop_earlier_generation(&mut self, program: &Program) {
        let generation = program.generation.load(Relaxed);
        if self.generation != generation {
            self.generation = generation;
            program.counters.discards.fetch_add(self.graphs.discard_all(), Relaxed);
        }
    }

    fn replay_or_call_body(
        &mut self,
        program: &Program,
        plan: &Plan,
        capture: Capture,
        is_committed: bool,
    ) -> Result<Option<Plan>> {
        let writer = self.writer(program);
        let found = if program.options.graphs { self.graphs.record_use(plan) } else { None };
        let Some(captured) = found else { return self.call_body_and_capture(program, plan, capture) };
        let validity = if is_committed { Validity::Valid } else { captured.graph.dependencies.validity()? };
        match validity {
            Validity::Valid if captured.trust == Trust::Full => replay(captured, &self.stream, program, writer),
            Validity::Valid => self.replay_unchecked(program, plan),
            Validity::BufferClosed => self.replace_unless_closed(program, plan, capture),
            Validity::Invalid => {
                self.graphs.discard(plan);
                program.counters.discards.fetch_add(1, Relaxed);
                self.call_body_and_capture(program, plan, capture)
            }
        }
    }

    fn call_body(&mut self, program: &Program, plan: &Plan) -> Result<Option<Plan>> {
        let misses = program.counters.misses.fetch_add(1, Relaxed) + 1;
        Counter::GraphMisses.add(1);
        let options = &program.options;
        let wants_graphs = options.graphs && options.capture_on_demand && options.max_graphs > 0;
        // Warming up runs each shape directly before it captures it.
        let uncaptured = misses.saturating_sub(program.counters.captures.load(Relaxed));
        if uncaptured == BUSY && wants_graphs && program.counters.hits.load(Relaxed) == 0 && !program.has_warned() {
            let failure = program.counters.last_failure.lock().clone();
            let reason = failure.unwrap_or_else(|| "its shapes seldom recur".into());
            program.warn_once("no graph", || format!("it has run {BUSY} times, and never from a graph: {reason}"));
        }
        let enqueued = self.run_directly(program, plan)?;
        if enqueued.body_operations > 0 {
            program.verified.store(true, Relaxed);
        }
        Ok(enqueued.completed_plan)
    }

    /// Libraries allocate and tune the first time a thread meets a shape, so a capture follows a direct run.
    fn call_body_and_capture(&mut self, program: &Program, plan: &Plan, capture: Capture) -> Result<Option<Plan>> {
        let completed_plan = self.call_body(program, plan)?;
        self.capture_if_due(program, plan, capture)?;
        Ok(completed_plan)
    }

    /// A body that still uses the closed buffer cannot run, and then the old graph is all that there is.
    fn replace_unless_closed(&mut self, program: &Program, plan: &Plan, capture: Capture) -> Result<Option<Plan>> {
        self.met_closed_buffer = false;
        match self.call_body(program, plan) {
            Ok(completed_plan) => {
                self.graphs.discard(plan);
                program.counters.discards.fetch_add(1, Relaxed);
                self.capture_if_due(program, plan, capture)?;
                Ok(completed_plan)
            }
            Err(error) if self.met_closed_buffer && !error.is_interruption() => {
                let writer = self.writer(program);
                let captured = self.graphs.get_mut(plan).expect("the caller found it");
                captured.graph.dependencies.accept_closed_buffers();
                replay(captured, &self.stream, program, writer)
            }
            Err(error) => Err(error),
        }
    }

    fn replay_unchecked(&mut self, program: &Program, plan: &Plan) -> Result<Option<Plan>> {
        let digest = replay_check::digest_of_inputs(self, plan);
        let captured = self.graphs.get(plan).expect("the caller found it");
        if digest.is_some() && captured.trust == (Trust::Unchecked { digest }) {
            // On the capture's own inputs a stale answer would be right, so a comparison would show nothing.
            return replay(captured, &self.stream, program, self.writer(program));
        }
        let mut captured = self.graphs.take(plan).expect("the caller found it");
        let comparison = replay_check::compare(self, program, plan, &captured);
        if let Ok(Comparison { mismatch: Some(mismatch), .. }) = comparison {
            program.counters.discards.fetch_add(1, Relaxed);
            let amount =
                if mismatch.is_finite() { format!(" (by {mismatch:.1e} of the largest value)") } else { String::new() };
            let reason = format!(
                "a replay gave another answer than the body did{amount}, so some of its work is on another stream, or \
                 is random, or depends on a host value that has changed"
            );
            self.refuse(program, plan, &reason);
        } else {
            if comparison.is_ok() {
                captured.trust = Trust::Full;
                program.counters.hits.fetch_add(1, Relaxed);
                Counter::GraphHits.add(1);
            }
            self.graphs.put_back(plan, captured);
        }
        Ok(comparison?.completed_plan)
    }

    fn refuse(&mut self, program: &Program, plan: &Plan, reason: &str) {
        self.graphs.refuse(plan);
        program.count_failed_capture(reason);
        program.warn_once(reason, || format!("{} runs without a graph: {reason}", plan.describe()));
    }

    /// The request has already been served, so a failure to capture is only counted, unless it shows a real fault.
    fn capture_if_due(&mut self, program: &Program, plan: &Plan, capture: Capture) -> Result<()> {
        let Program { options, counters, verified, .. } = program;
        let patience = match capture {
            _ if !options.graphs => return Ok(()),
            Capture::Now => WARM_UP_PATIENCE,
            // Only a capture shows whether another library's work went to this stream, so the first is not put off.
            _ if options.capture_on_demand && !verified.load(Relaxed) => FIRST_CAPTURE_PATIENCE,
            _ if self.graphs.is_owed(plan) => Duration::ZERO,
            _ if options.capture_on_demand && self.graphs.deserves_graph(plan) => Duration::ZERO,
            _ => return Ok(()),
        };
        let Some(_turn) = CaptureTurn::begin(patience)? else {
            if capture == Capture::Now {
                program.count_failed_capture("another body's direct run did not end");
            }
            return Ok(());
        };
        let attempt = match self.capture(program, plan) {
            Ok(Attempt::Discarded) => self.capture(program, plan),
            attempt => attempt,
        };
        match attempt {
            Ok(Attempt::Captured(captured)) => {
                counters.captures.fetch_add(1, Relaxed);
                if self.graphs.insert(plan, *captured).is_some() {
                    counters.evictions.fetch_add(1, Relaxed);
                }
            }
            Ok(Attempt::Refused(reason)) => self.refuse(program, plan, &reason),
            Ok(Attempt::Discarded) => self.note_failure(program, plan, "the body frees memory that its own work uses"),
            Err(error) if matches!(error, CudaError::WrongStream(_)) || error.is_interruption() => {
                verified.store(false, Relaxed);
                return Err(error);
            }
            Err(error) => {
                self.stream.core.check()?;
                self.note_failure(program, plan, &error.to_string());
            }
        }
        verified.store(true, Relaxed);
        Ok(())
    }

    fn note_failure(&mut self, program: &Program, plan: &Plan, reason: &str) {
        program.count_failed_capture(reason);
        // A neighbour may have spoiled the first.
        if self.graphs.note_failure(plan) > 1 {
            program.warn_once("failed capture", || format!("{} runs without a graph: {reason}", plan.describe()));
        }
    }

    /// The scratch and staging of this lane's graphs, and of one more.
    fn private_bytes(&self, added: Option<&Dependencies>) -> usize {
        let all = self.graphs.graphs().map(|captured| &captured.graph.dependencies).chain(added);
        let blocks = all.flat_map(|dependencies| &dependencies.private);
        let sizes: FxHashMap<_, _> = blocks.map(|memory| (Arc::as_ptr(memory), memory.nbytes)).collect();
        sizes.values().sum()
    }

    fn capture(&mut self, program: &Program, plan: &Plan) -> Result<Attempt> {
        let options = &program.options;
        let limit = options.max_graph_bytes.map_or(usize::MAX, |all_lanes| all_lanes / options.lanes);
        let purpose = Purpose::Capture { room: limit.saturating_sub(self.private_bytes(None)) };
        let stream = self.stream.clone();
        let recording = Recording::begin(&stream)?;
        let mut scratch = std::mem::take(&mut self.scratch);
        let enqueued = scratch.serve(&stream, || self.enqueue(program, plan, purpose));
        self.scratch = scratch;
        let enqueued = match (enqueued, self.refusal_by_failed_body.take()) {
            (Err(error), Some(reason)) if !error.is_interruption() && !error.is_terminal() => {
                return Ok(Attempt::Refused(reason));
            }
            (enqueued, _) => enqueued?,
        };
        let notes = enqueued.notes;
        self.foreign_graph_bytes = notes.foreign_bytes.unwrap_or(self.foreign_graph_bytes);
        let mut captured = recording.finish()?;

        let nodes = captured.graph.node_count()?;
        if nodes <= enqueued.own_operations {
            bail!(
                WrongStream,
                "the pipeline's body put no work on its lane's stream, so its results would be stale: enqueue all of \
                 it on lane.stream"
            );
        }
        if let Some(reason) = notes.refusal {
            return Ok(Attempt::Refused(reason));
        }
        let switch = notes.switch.unwrap_or_default();
        if switch.is_discarded() {
            return Ok(Attempt::Discarded);
        }
        let mut dependencies = Dependencies::new(std::mem::take(&mut captured.kept), &self.uses, &self.scratch, switch);
        if self.private_bytes(Some(&dependencies)).saturating_add(self.foreign_graph_bytes) > limit {
            let reason = format!("a lane's graphs would hold more than its {limit} bytes of max_graph_bytes");
            return Ok(Attempt::Refused(reason));
        }
        let has_foreign_nodes = nodes > enqueued.own_operations + enqueued.body_operations;
        if has_foreign_nodes {
            match graph::inspect_nodes(captured.graph, &dependencies.uses)? {
                Inspection::Replayable(foreign) => dependencies.foreign = foreign,
                Inspection::Refused(reason) => return Ok(Attempt::Refused(reason.into())),
            }
        }

        let uses_other_library = has_foreign_nodes || dependencies.uses.holders().any(|memory| memory.is_exposed());
        // The comparison runs a request twice, which would show in what the body keeps between requests.
        let may_run_twice = !notes.skips_replay_check && !dependencies.writes_users_memory();
        let trust = if uses_other_library && may_run_twice {
            Trust::Unchecked { digest: replay_check::digest_of_inputs(self, plan) }
        } else {
            Trust::Full
        };
        let graph = Graph::new(captured.graph, dependencies, &stream)?;
        let completed_plan = enqueued.completed_plan;
        let inner_tolerance = notes.inner_tolerance;
        Ok(Attempt::Captured(Box::new(CapturedPlan { graph, completed_plan, trust, inner_tolerance })))
    }
}
