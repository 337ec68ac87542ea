//! A job that keeps its lane, so that the user can drive its request step by step.
//!
//! The pinned buffers that a lease gives out are its own, not the lane's. A raw view of one, such as a NumPy array,
//! can outlive the lease, and must then neither show nor change the next caller's data.

use super::waiting;
use crate::base::access::Access;
use crate::base::layout::Layout;
use crate::base::{process, slot::Slot, wait};
use crate::driver::memory::Route;
use crate::error::{Result, bail};
use crate::memory::{Allocation, PinnedBuffer, Region, require_size, transfer};
use crate::pipeline::lane::{self, Capture, Lane, Parts, Phase, Purpose};
use crate::pipeline::pack::{Job, Needs, Placement, Plan, Signature};
use crate::pipeline::request::Request;
use crate::pipeline::scheduler::{HeldLane, Scheduler};
use crate::stream::{capture, poller};
use bytemuck::Pod;
use parking_lot::ReentrantMutex;
use smallvec::SmallVec;
use std::cell::RefCell;
use std::time::Instant;
use std::{fmt, ops::Range, sync::Arc};

/// The plan of one request, and the part of each array in it that is the request's own.
pub(crate) struct LonePlan {
    pub(crate) plan: Plan,
    pub(crate) rows: usize,
    inputs: SmallVec<[Range<usize>; 2]>,
    outputs: SmallVec<[Range<usize>; 2]>,
    /// How many of the inputs the signature has. The rest are optional ones.
    given_inputs: usize,
}

impl LonePlan {
    pub(crate) fn new(scheduler: &Scheduler, signature: Signature, keep_on_device: bool) -> Result<Self> {
        let given_inputs = signature.inputs.len();
        let request = Request::of_layouts(signature.inputs).expecting(signature.outputs).keep_on_device(keep_on_device);
        let Job { request, rows, needs, .. } = scheduler.executor.measure(request)?;
        let plan = match needs {
            Needs::OwnRun(plan) => plan,
            Needs::PlaceInPack(extent) => extent.plan(rows, Placement::of([&request]), scheduler.options())?,
            Needs::Lane => unreachable!("a request needs a run"),
        };
        let own = |span: &Range<usize>, layout: &Layout| Ok(span.start..span.start + layout.nbytes()?);
        let inputs = plan.inputs.iter().zip(&request.inputs).map(|(span, input)| own(span, &input.layout));
        let outputs =
            plan.outputs.iter().enumerate().map(|(index, span)| own(span, &plan.own_layout(index, rows, None)));
        let (inputs, outputs) = (inputs.collect::<Result<_>>()?, outputs.collect::<Result<_>>()?);
        Ok(Self { plan, rows, inputs, outputs, given_inputs })
    }
}

/// The sole use of a lane: write the inputs, submit, wait, read the outputs, drop.
///
/// Dropping it never waits. If a request is in flight, the lane comes free when that has finished.
pub struct Lease {
    /// Re-entrant, so that a signal's handler which uses it during a wait gets an error and not a deadlock.
    state: Slot<Arc<ReentrantMutex<RefCell<State>>>>,
    index: usize,
}

struct State {
    lane: HeldLane,
    lone: LonePlan,
    thread: usize,
    /// A bit for each input that has been filled.
    written: u64,
    /// Whether the lane's device memory has been rid of the last caller's data.
    is_cleared: bool,
    /// The pinned buffers that have been given out, each with the index of its array.
    pinned_inputs: Vec<(usize, Region)>,
    pinned_outputs: Vec<(usize, Region)>,
}

fn part(spans: &[Range<usize>], side: &str, index: usize) -> Result<Range<usize>> {
    let Some(span) = spans.get(index) else {
        bail!(InvalidArgument, "there is no {side} {index}: this request has {}, numbered from 0", spans.len());
    };
    Ok(span.clone())
}

fn find(given_out: &[(usize, Region)], index: usize) -> Option<Region> {
    given_out.iter().find(|(other, _)| *other == index).map(|(_, region)| region.clone())
}

impl State {
    /// Where an input lies in the lane's staging.
    fn staged_input(&self, index: usize) -> Result<Range<usize>> {
        part(&self.lone.inputs[..self.lone.given_inputs], "input", index)
    }

    fn new_pinned(&self, nbytes: usize) -> Result<Region> {
        Allocation::pinned(self.lane.stream.context.clone(), nbytes, None).map(Region::whole)
    }

    fn write_input(&mut self, index: usize, data: &[u8]) -> Result<()> {
        let staged = self.staged_input(index)?;
        require_size("the input", staged.len(), data.len())?;
        match find(&self.pinned_inputs, index) {
            Some(given_out) => given_out.fill_from(data)?,
            None => {
                self.lane.settle(None)?;
                self.lane.write_staging(|staging| staging[staged].copy_from_slice(data));
            }
        }
        self.written |= 1 << index;
        Ok(())
    }

    fn pinned_input(&mut self, index: usize) -> Result<Region> {
        let staged = self.staged_input(index)?;
        if let Some(region) = find(&self.pinned_inputs, index) {
            return Ok(region);
        }
        let region = self.new_pinned(staged.len())?;
        if self.written & (1 << index) == 0 {
            region.write_pinned(|bytes| bytes.fill(0))?;
        } else {
            self.lane.read_staging(|staging| region.fill_from(&staging[staged]))?;
        }
        self.written |= 1 << index;
        self.pinned_inputs.push((index, region.clone()));
        Ok(region)
    }

    fn submit(&mut self) -> Result<()> {
        let missing = self.written.trailing_ones() as usize;
        if missing < self.lone.given_inputs {
            bail!(InvalidArgument, "input {missing} has not been written, so it would hold an earlier request's data");
        }
        self.lane.settle(None)?;
        for (index, region) in &self.pinned_inputs {
            let staged = self.staged_input(*index)?;
            region.read_pinned(|bytes| self.lane.write_staging(|staging| staging[staged].copy_from_slice(bytes)))?;
        }
        let (lane, executor) = self.lane.with_executor();
        let LonePlan { plan, rows, inputs, given_inputs, .. } = &self.lone;
        lane.write_staging(|staging| {
            for (index, (own, span)) in inputs.iter().zip(&plan.inputs).enumerate() {
                let spec = executor.declaration.inputs.get(index);
                let end = if index < *given_inputs { own.end } else { own.start };
                if let Some(spec) = spec {
                    spec.check_values(&staging[own.start..end])?;
                }
                lane::fill_spare(&mut staging[end..span.end], spec);
            }
            lane::write_indices(staging, plan, std::iter::once(*rows));
            Ok::<_, crate::CudaError>(())
        })?;
        executor.start(lane, plan.clone(), SmallVec::new(), Instant::now(), Capture::OnceItRecurs)?;
        self.is_cleared = true;
        // What was given out for an earlier submission shows this one's results too.
        for (index, region) in &self.pinned_outputs {
            let span = part(&self.lone.outputs, "output", *index)?;
            let source = lane.memory.output.slice(span.start, span.len())?;
            transfer::copy(&lane.stream, Route::ToHost, region, &source)?;
        }
        Ok(())
    }

    fn require_submitted(&self) -> Result<()> {
        if matches!(self.lane.phase, Phase::Fresh | Phase::Broken) {
            bail!(InvalidArgument, "there are no results: no request has been submitted on this lease, or it failed");
        }
        Ok(())
    }

    fn wait(&mut self) -> Result<()> {
        self.require_submitted()?;
        self.lane.settle(None)?;
        self.lane.scheduler.executor.program.check_verdict(self.lane.index, &self.lone.plan, 0)?;
        self.pinned_outputs.iter().try_for_each(|(_, region)| region.memory.wait(Access::Read))
    }

    /// A condition that says when the submitted request has finished.
    fn progress(&self) -> Result<impl FnMut() -> Result<bool> + Send + use<>> {
        self.require_submitted()?;
        let mut run = self.lane.progress();
        let stream = Arc::clone(&self.lane.stream);
        let last_copy = (!self.pinned_outputs.is_empty()).then(|| stream.latest());
        let (scheduler, lane, plan) = (Arc::downgrade(&self.lane.scheduler), self.lane.index, self.lone.plan.clone());
        Ok(move || {
            let has_finished = last_copy.map_or_else(|| run.has_finished(), |point| stream.has_reached(point))?;
            if has_finished && let Some(scheduler) = scheduler.upgrade() {
                scheduler.executor.program.check_verdict(lane, &plan, 0)?;
            }
            Ok(has_finished)
        })
    }

    /// Waits for an output, and says where it lies in the lane's results.
    fn staged_output(&mut self, index: usize) -> Result<Range<usize>> {
        if self.lone.plan.placement.keep_on_device {
            bail!(InvalidArgument, "this lease keeps its outputs on the device: read them from its lane");
        }
        let range = part(&self.lone.outputs, "output", index)?;
        self.wait()?;
        let program = &self.lane.scheduler.executor.program;
        let layout = &self.lone.plan.signature.outputs[index];
        self.lane.read_results(|results| program.check_finite(layout, &results[range.clone()]))?;
        Ok(range)
    }

    fn pinned_output(&mut self, index: usize) -> Result<Region> {
        let staged = self.staged_output(index)?;
        if let Some(region) = find(&self.pinned_outputs, index) {
            return Ok(region);
        }
        let region = self.new_pinned(staged.len())?;
        self.lane.read_results(|results| region.fill_from(&results[staged]))?;
        self.pinned_outputs.push((index, region.clone()));
        Ok(region)
    }

    fn view(&mut self) -> Result<Arc<Lane>> {
        if !self.is_cleared {
            // See Note [No stale data].
            self.lane.clear_input_from(0)?;
            self.lane.used_input_bytes = self.lone.plan.bytes_in();
            transfer::fill(&self.lane.stream, &self.lane.memory.output.slice(0, self.lone.plan.output_bytes())?, &[0])?;
            self.is_cleared = true;
        }
        let Parts { stream, input, output } = self.lane.parts();
        let parts = Parts { stream, input: input.lend(), output: output.lend() };
        Ok(Lane::new(self.lane.index, parts, &self.lone.plan, Purpose::Run, 0))
    }

    fn note_thread(&self) {
        if self.thread != process::thread_number() {
            self.lane.scheduler.holders.note_change_of_thread();
        }
    }
}

impl Drop for State {
    fn drop(&mut self) {
        if process::forked() {
            return;
        }
        self.lane.memory.input.take_back();
        self.lane.memory.output.take_back();
        for (_, region) in self.pinned_inputs.iter().chain(&self.pinned_outputs) {
            region.take_back();
        }
        self.note_thread();
        self.lane.scheduler.holders.remove(self.lane.index);
    }
}

impl Lease {
    pub(crate) async fn acquire(
        scheduler: &Arc<Scheduler>,
        signature: Signature,
        keep_on_device: bool,
    ) -> Result<Self> {
        let lone = LonePlan::new(scheduler, signature, keep_on_device)?;
        if !lone.plan.has_outputs {
            bail!(
                InvalidArgument,
                "only this pipeline's body knows its outputs' shapes, so its lanes cannot be leased"
            );
        }
        let lane = waiting::keep_lane(scheduler, None).await?;
        let index = lane.index;
        lane.scheduler.holders.add(index);
        let state = State {
            lane,
            lone,
            thread: process::thread_number(),
            written: 0,
            is_cleared: false,
            pinned_inputs: Vec::new(),
            pinned_outputs: Vec::new(),
        };
        Ok(Self { index, state: Slot::new("lease", Arc::new(ReentrantMutex::new(RefCell::new(state)))) })
    }

    fn with<T>(&self, act: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
        if capture::is_inside_body() {
            bail!(InvalidArgument, "a pipeline's body cannot use a lease: it has its lane");
        }
        let state = self.state.get()?;
        let state = state.try_lock().unwrap_or_else(|| wait::detached(|| state.lock()));
        let Ok(mut state) = state.try_borrow_mut() else {
            bail!(WrongThread, "this thread is already in a call on this lease: a signal's handler cannot use it too");
        };
        state.note_thread();
        act(&mut state)
    }

    /// Says that a task of this thread's event loop holds it, so that it cannot end while this thread is blocked.
    #[cfg(feature = "ffi")]
    pub(crate) fn tie_to_event_loop(&self) -> Result<()> {
        self.with(|state| {
            state.lane.scheduler.holders.tie_to_event_loop(self.index);
            Ok(())
        })
    }

    /// The lane, whose outputs hold the results on the device until the lease is dropped.
    pub fn lane(&self) -> Result<Arc<Lane>> {
        self.with(State::view)
    }

    /// Copies `data`, which must be the input's exact size, to the lane's pinned memory.
    pub fn write_input<T: Pod>(&self, index: usize, data: &[T]) -> Result<()> {
        self.with(|state| state.write_input(index, bytemuck::cast_slice(data)))
    }

    /// Pinned memory for an input, to fill before each `submit`. It starts as zeros.
    pub fn pinned_input(&self, index: usize) -> Result<Arc<PinnedBuffer>> {
        self.with(|state| state.pinned_input(index).map(Region::lend).map(PinnedBuffer::of))
    }

    /// Enqueues the request without waiting. Every input must have been written, or its pinned memory asked for.
    pub fn submit(&self) -> Result<()> {
        self.with(State::submit)
    }

    /// Waits for the submitted request.
    pub fn synchronize(&self) -> Result<()> {
        self.with(State::wait)
    }

    /// Waits for the submitted request without blocking a thread.
    pub fn finished(&self) -> impl Future<Output = Result<()>> + Send + use<> {
        poller::when(self.with(|state| state.progress()))
    }

    /// Waits for an output, and copies it to `out`, which must be its exact size.
    pub fn read_output<T: Pod>(&self, index: usize, out: &mut [T]) -> Result<()> {
        self.with(|state| {
            let staged = state.staged_output(index)?;
            let out: &mut [u8] = bytemuck::cast_slice_mut(out);
            require_size("the output", staged.len(), out.len())?;
            match find(&state.pinned_outputs, index) {
                Some(given_out) => given_out.copy_to(out)?,
                None => state.lane.read_results(|results| out.copy_from_slice(&results[staged])),
            }
            Ok(())
        })
    }

    /// Waits for an output, and gives it in pinned memory, to read until the lease is dropped.
    pub fn pinned_output(&self, index: usize) -> Result<Arc<PinnedBuffer>> {
        self.with(|state| state.pinned_output(index).map(Region::lend).map(PinnedBuffer::of))
    }

    /// Gives the lane back without waiting. A request in flight finishes first.
    pub fn close(&self) {
        self.state.close();
    }
}

impl fmt::Debug for Lease {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Lease(lane {}{})", self.index, self.state.state())
    }
}
