//! One request's hold on a lane, from its inputs to its outputs. Every way of running goes through this.

use super::Inner;
use super::lane::LaneState;
use super::plan::{Plan, Spans};
use crate::base::{process, report, wait};
use crate::context::reclaim::{self, Pace};
use crate::error::{CudaError, Result, bail};
use crate::memory::Region;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// How often a poll goes beyond the flag to the driver, which alone can tell of a fault.
const FAULT_CHECK_PERIOD: Duration = Duration::from_millis(2);

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    /// Nothing is in flight, and there are no results.
    Fresh,
    /// The flag will be set.
    Running,
    Finished,
    /// Starting failed part of the way, so work may be in flight and the flag may never be set.
    Broken,
}

pub(super) struct Request {
    pipeline: Arc<Inner>,
    /// Taken only by `drop`.
    lane: Option<Box<LaneState>>,
    pub(super) plan: Plan,
    /// A bit for each input that has been filled.
    written: u64,
    offsets_written: bool,
    phase: Phase,
    /// Whether the user may hold views of the lane's memory, which must not show the next request's data.
    pub(super) leased: bool,
}

fn part(whole: &Region, spans: &Spans, side: &str, index: usize) -> Result<Region> {
    let Some(span) = spans.get(index) else {
        bail!(InvalidArgument, "there is no {side} {index}: this request has {}, numbered from 0", spans.len());
    };
    whole.slice(span.start, span.len())
}

impl Request {
    pub(super) fn new(pipeline: Arc<Inner>, lane: Box<LaneState>, plan: Plan) -> Result<Self> {
        let request = Self {
            pipeline,
            lane: Some(lane),
            plan,
            written: 0,
            offsets_written: false,
            phase: Phase::Fresh,
            leased: false,
        };
        // Checked only now, so that a failure gives the lane back.
        request.lane().stream.core.check().map(|()| request)
    }

    pub(super) fn lane(&self) -> &LaneState {
        self.lane.as_ref().expect("only `drop` takes it")
    }

    /// Waits until the lane's pinned inputs may be written.
    fn make_room(&mut self) -> Result<()> {
        self.settle()?;
        let LaneState { host_input: Region { memory, .. }, stream, started_at, .. } = self.lane();
        // The flag has covered the lane's own requests, but not what a lease's holder has put on its stream since.
        memory.wait(true, (!memory.is_used_after(stream, *started_at)).then_some(stream))
    }

    /// The pinned memory of an input, which counts as filled from now on.
    pub(super) fn input(&mut self, index: usize) -> Result<Region> {
        let region = part(&self.lane().host_input, &self.plan.inputs, "input", index)?;
        self.make_room()?;
        self.written |= 1 << index;
        Ok(region)
    }

    pub(super) fn write_input(&mut self, index: usize, data: &[u8]) -> Result<()> {
        part(&self.lane().host_input, &self.plan.inputs, "input", index)?.require_size("the input", data.len())?;
        self.input(index).map(|region| region.fill_from(data))
    }

    /// Fills an input with pieces laid end to end, and then zeros: never with an earlier caller's data.
    pub(super) fn gather<'a>(&mut self, index: usize, pieces: impl Iterator<Item = &'a [u8]>) -> Result<()> {
        self.input(index)?.view_mut(|mut room| {
            for piece in pieces {
                room.split_off_mut(..piece.len()).expect("the plan has room for its pieces").copy_from_slice(piece);
            }
            room.fill(0);
        });
        Ok(())
    }

    /// Writes the packed requests' offsets, if the plan has any, less the first. The last fills the unused slots.
    pub(super) fn write_offsets(&mut self, offsets: &[usize]) -> Result<()> {
        let Some(span) = self.plan.offsets.clone() else { return Ok(()) };
        self.make_room()?;
        self.lane().host_input.slice(span.start, span.len())?.view_mut(|bytes| {
            for (slot, word) in bytes.as_chunks_mut().0.iter_mut().enumerate() {
                *word = ((offsets[slot.min(offsets.len() - 1)] - offsets[0]) as i32).to_ne_bytes();
            }
        });
        self.offsets_written = true;
        Ok(())
    }

    pub(super) fn submit(&mut self, warming: bool) -> Result<()> {
        let missing = self.written.trailing_ones() as usize;
        if missing < self.plan.inputs.len() {
            bail!(InvalidArgument, "input {missing} has not been written, so it would hold an earlier request's data");
        }
        if !self.offsets_written {
            self.write_offsets(&[0, self.plan.rows()])?;
        }
        self.settle()?;
        self.phase = Phase::Broken;
        let lane = self.lane.as_mut().expect("only `drop` takes it");
        let started = lane.start(&self.pipeline, &self.plan, warming);
        if !self.plan.is_vacuous() {
            lane.started_at = lane.stream.latest();
        }
        match started {
            Ok(()) => self.phase = Phase::Running,
            Err(CudaError::Interrupted(_)) => {}
            // Settling now means that the lane is free again by the time the caller hears of the error.
            Err(_) => _ = self.settle(),
        }
        started
    }

    /// Waits until nothing is in flight.
    fn settle(&mut self) -> Result<()> {
        let LaneState { flag, stream, .. } = self.lane();
        self.phase = match self.phase {
            Phase::Running if wait::briefly(|| flag.is_set()) => Phase::Finished,
            Phase::Running => stream.wait_for(stream.latest()).map(|()| Phase::Finished)?,
            Phase::Broken => stream.synchronize().map(|()| Phase::Fresh)?,
            idle => idle,
        };
        Ok(())
    }

    fn require_submitted(&self) -> Result<()> {
        if matches!(self.phase, Phase::Fresh | Phase::Broken) {
            bail!(InvalidArgument, "there are no results: no request has been submitted on this lease, or it failed");
        }
        Ok(())
    }

    pub(super) fn wait(&mut self) -> Result<()> {
        self.require_submitted()?;
        self.settle()
    }

    /// A condition that says when the submitted request has finished.
    pub(super) fn progress(&self) -> Result<impl FnMut() -> Result<bool> + Send + use<>> {
        self.require_submitted()?;
        let (flag, stream) = (self.lane().flag.clone(), Arc::clone(&self.lane().stream));
        let (point, mut checked) = (stream.latest(), Instant::now());
        Ok(move || {
            if flag.is_set() || checked.elapsed() < FAULT_CHECK_PERIOD {
                return Ok(flag.is_set());
            }
            checked = Instant::now();
            stream.has_reached(point)
        })
    }

    /// Waits for an output, and gives its pinned memory.
    pub(super) fn output(&mut self, index: usize) -> Result<Region> {
        if self.plan.keep_on_device {
            bail!(InvalidArgument, "this lease keeps its outputs on the device: read them from its lane");
        }
        let region = part(&self.lane().host_output, &self.plan.outputs, "output", index)?;
        self.wait().map(|()| region)
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        let Some(lane) = self.lane.take() else { return };
        if process::forked() {
            return std::mem::forget(lane);
        }
        if self.leased {
            [&lane.host_input, &lane.input, &lane.output, &lane.host_output].into_iter().for_each(Region::take_back);
        }
        if matches!(self.phase, Phase::Fresh | Phase::Finished) || (self.phase == Phase::Running && lane.flag.is_set())
        {
            return self.pipeline.lanes.put(lane.index, lane);
        }
        // The lane goes back only once its work has finished, so that its next caller does not wait for this one's.
        let (pool, stream, mut lane, mut end) =
            (self.pipeline.lanes.clone(), Arc::clone(&lane.stream), Some(lane), None);
        reclaim::poll(Pace::Prompt, move || {
            let has_finished = || {
                end = end.map_or_else(|| stream.tip(), |end| Ok(Some(end)))?;
                end.map_or(Ok(false), |end| stream.has_reached(end))
            };
            let answer = report::clean_up("waiting for an abandoned request", has_finished);
            let over = answer.unwrap_or_else(|| stream.core.check().is_err());
            if let Some(lane) = lane.take_if(|_| over) {
                pool.put(lane.index, lane);
            }
            over
        });
    }
}
