//! Makes jobs of requests, and runs them: it gathers their inputs, starts the work, and scatters the results.

use super::{Capture, LaneState, Program, copier::Copier};
use crate::base::access::Access;
use crate::base::layout::Layout;
use crate::base::{heap, stats::Counter, wait};
use crate::context::Shared;
use crate::driver::memory::Route;
use crate::error::{CudaError, Result, bail};
use crate::memory::{Allocation, Buffer, Region, ordering, transfer};
use crate::pipeline::metrics::{Recorder, RunSummary};
use crate::pipeline::pack::{self, Job, Needs, Packing, Placement, Plan};
use crate::pipeline::request::{self, ArraySpec, Declaration, Output, Place, Request, Sizes, Source, ValueRange};
use smallvec::SmallVec;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Instant;

/// One job's part in a run.
pub(crate) struct Share {
    arrived: Instant,
    rows: usize,
    /// How many slots it has, if it stands for several requests.
    members: Option<usize>,
    pub(crate) keep_on_device: bool,
    /// What the caller has room for, where that could not be checked before the run.
    wanted: Option<Vec<Layout>>,
}

/// Work that has been started on a lane.
pub(crate) struct Run {
    /// With its outputs.
    pub(crate) plan: Plan,
    pub(crate) shares: SmallVec<[Share; 1]>,
    summary: RunSummary,
}

pub(crate) struct Executor {
    pub(crate) program: Program,
    pub(crate) context: Arc<Shared>,
    pub(crate) declaration: Arc<Declaration>,
    /// There is none if the shapes are open, even though a `Batch` may be packed.
    pub(crate) packing: Option<Arc<Packing>>,
    pub(crate) metrics: Arc<Recorder>,
}

fn write_integers(bytes: &mut [u8], values: impl Iterator<Item = usize>) {
    for (word, value) in bytes.as_chunks_mut().0.iter_mut().zip(values) {
        *word = (value as i32).to_ne_bytes();
    }
}

/// Writes the plan's offsets and positions, if it has them, and zeroes the padding between its arrays.
pub(crate) fn write_indices(staging: &mut [u8], plan: &Plan, rows: impl Iterator<Item = usize> + Clone) {
    if let Some(span) = &plan.offsets {
        let mut total = 0;
        let ends = rows.clone().chain(std::iter::repeat(0)).map(|rows| {
            total += rows;
            total
        });
        write_integers(&mut staging[span.clone()], std::iter::once(0).chain(ends));
    }
    if let Some(span) = &plan.positions {
        let mut room = &mut staging[span.clone()];
        for rows in rows {
            write_integers(room.split_off_mut(..rows * size_of::<i32>()).expect("the plan has these rows"), 0..rows);
        }
        room.fill(0);
    }
    let mut end = 0;
    for span in plan.spans_in() {
        staging[end..span.start].fill(0);
        end = span.end;
    }
    staging[end..plan.bytes_in()].fill(0);
}

/// Fills rows that no request has with a value that the input may hold.
pub(crate) fn fill_spare(bytes: &mut [u8], spec: Option<&ArraySpec>) {
    match spec.and_then(|spec| Some((spec.filler()?, spec.element.size()))) {
        None => bytes.fill(0),
        Some((value, width)) => {
            bytes.chunks_exact_mut(width).for_each(|item| item.copy_from_slice(&value.to_le_bytes()[..width]));
        }
    }
}

fn rows_of_slots<'a>(jobs: &'a [Job]) -> impl Iterator<Item = usize> + Clone + 'a {
    jobs.iter().flat_map(|job| job.request.members.as_deref().unwrap_or(std::slice::from_ref(&job.rows))).copied()
}

impl Executor {
    /// Checks a request's shapes, and not its data.
    pub(crate) fn measure<'a>(&self, request: Request<'a>) -> Result<Job<'a>> {
        match &self.packing {
            Some(packing) => Job::packed(request, packing, &self.program.options),
            None => Job::alone(request, &self.declaration, &self.program.options),
        }
    }

    /// Makes every check of a request that can be made before it runs.
    pub(crate) fn job<'a>(&self, request: Request<'a>) -> Result<Job<'a>> {
        for (index, input) in request.inputs.iter().enumerate() {
            match &input.source {
                Source::Host(bytes) => pack::check_flat("request", bytes, input.layout.nbytes()?)?,
                Source::Device { region, .. } => {
                    let owner = &region.memory.context.core;
                    self.context.core.require_same("the pipeline", owner, || format!("input {index}"))?;
                }
                Source::Absent => {}
            }
        }
        let mut job = self.measure(request)?;
        self.declaration.check_values(&mut job.request)?;
        Ok(job)
    }

    /// The plan in which this lane runs jobs that make one pack. A job that runs alone gives up its own.
    pub(crate) fn plan(&self, lane: &mut LaneState, jobs: &mut [Job]) -> Result<Plan> {
        if let Needs::OwnRun(plan) = &mut jobs[0].needs {
            return Ok(std::mem::take(plan));
        }
        let extent = jobs[0].extent().expect("a job that keeps its lane is not run");
        let placement = Placement::of(jobs.iter().map(|job| &job.request));
        let captures_work = self.program.counters.failed_captures.load(Relaxed) == 0;
        extent.choose_plan(pack::rows_needed(jobs), placement, &mut lane.graphs, captures_work, &self.program.options)
    }

    /// Starts `jobs`, which lie end to end in `plan`.
    pub(crate) fn run(&self, lane: &mut LaneState, plan: Plan, jobs: &[Job]) -> Result<Run> {
        let started = Instant::now();
        if plan.placement.inputs_on_device {
            self.gather_on_device(lane, &plan, jobs).inspect_err(|_| lane.mark_broken())?;
        } else {
            self.gather_on_host(lane, &plan, jobs, rows_of_slots(jobs));
        }
        let share = |Job { request, rows, arrived, .. }: &Job| Share {
            arrived: *arrived,
            rows: *rows,
            members: request.members.as_ref().map(Vec::len),
            keep_on_device: request.keep_on_device,
            wanted: if plan.has_outputs { None } else { request.outputs.clone() },
        };
        let shares = jobs.iter().map(share).collect();
        self.start(lane, plan, shares, started, Capture::OnceItRecurs)
    }

    /// Starts a plan whose inputs are in place.
    pub(crate) fn start(
        &self,
        lane: &mut LaneState,
        mut plan: Plan,
        shares: SmallVec<[Share; 1]>,
        started: Instant,
        capture: Capture,
    ) -> Result<Run> {
        let body_says_outputs = !plan.has_outputs;
        if let Err(error) = lane.start(&self.program, &mut plan, capture) {
            // Settling now means that the lane is free again by the time the caller hears of the error.
            if !error.is_interruption() {
                _ = lane.settle(wait::time_before_interrupts());
            }
            return Err(error);
        }
        if body_says_outputs {
            self.check_said_outputs(&plan)?;
        }
        let rows = shares.iter().map(|share| share.rows).sum();
        let summary = RunSummary { lane: lane.index, started, rows, spare_rows: plan.rows().saturating_sub(rows) };
        Ok(Run { plan, shares, summary })
    }

    pub(crate) fn gather_on_host(
        &self,
        lane: &LaneState,
        plan: &Plan,
        jobs: &[Job],
        rows: impl Iterator<Item = usize> + Clone,
    ) {
        lane.write_staging(|staging| {
            for (index, span) in plan.inputs.iter().enumerate() {
                let spec = self.declaration.inputs.get(index);
                let mut room = &mut staging[span.clone()];
                for input in jobs.iter().map(|job| &job.request.inputs[index]) {
                    let piece = room.split_off_mut(..input.nbytes()).expect("the plan has room for its requests");
                    match &input.source {
                        Source::Host(bytes) => piece.copy_from_slice(bytes),
                        Source::Device { .. } | Source::Absent => fill_spare(piece, spec),
                    }
                }
                fill_spare(room, spec);
            }
            write_indices(staging, plan, rows);
        });
    }

    /// Puts every input on the device, piece by piece, so that those which are there already stay there.
    fn gather_on_device(&self, lane: &mut LaneState, plan: &Plan, jobs: &[Job]) -> Result<()> {
        lane.clear_input_from(0)?;
        lane.used_input_bytes = plan.bytes_in();
        lane.write_staging(|staging| write_indices(staging, plan, rows_of_slots(jobs)));
        for place in 0..jobs.len() {
            lane.memory.signals.verdict(place).store(0, Release);
        }
        for (index, span) in plan.inputs.iter().enumerate() {
            let spec = self.declaration.inputs.get(index);
            let upload = |range: Range<usize>, bytes: Option<&[u8]>| {
                let staged = lane.memory.host_input.slice(range.start, range.len())?;
                if bytes.is_none() && spec.and_then(ArraySpec::filler).is_none() {
                    return Ok(());
                }
                let fill = |room: &mut [u8]| match bytes {
                    Some(bytes) => room.copy_from_slice(bytes),
                    None => fill_spare(room, spec),
                };
                // SAFETY: `write_staging` found the lane idle, and the copies enqueued since are of other ranges.
                unsafe { staged.write_pinned_now(fill) };
                let target = lane.memory.input.slice(range.start, range.len())?;
                transfer::copy(&lane.stream, Route::ToDevice, &target, &staged).map(drop)
            };
            let mut start = span.start;
            for (place, input) in jobs.iter().map(|job| &job.request.inputs[index]).enumerate() {
                let end = start + input.nbytes();
                match &input.source {
                    Source::Host(bytes) => upload(start..end, Some(bytes))?,
                    Source::Absent => upload(start..end, None)?,
                    Source::Device { region: source, .. } => {
                        let target = lane.memory.input.slice(start, end - start)?;
                        transfer::copy(&lane.stream, Route::OnDevice, &target, source)?;
                        if let Some(values) = spec.and_then(|spec| spec.values) {
                            check_on_device(lane, &target, input.layout.element.size(), values, place, index)?;
                        }
                    }
                }
                start = end;
            }
            upload(start..span.end, None)?;
        }
        Ok(())
    }

    /// Checks the layouts that the body gave against the declared ones, since scattering relies on those.
    fn check_said_outputs(&self, plan: &Plan) -> Result<()> {
        let Self { declaration, packing, .. } = self;
        let said = &plan.signature.outputs;
        let complain = |complaint: String| Err(CudaError::Body(Arc::from(Box::from(complaint))));
        if !declaration.outputs.is_empty() && said.len() != declaration.outputs.len() {
            return complain(format!("it gave {} outputs, but {} are declared", said.len(), declaration.outputs.len()));
        }
        let sizes = self.sizes_in(plan);
        for (spec, layout) in declaration.binding_outputs().iter().zip(said) {
            let mut own = layout.clone();
            let has_slots = packing.as_ref().is_some_and(|packing| !packing.has_rows(spec));
            let slots_agree = !has_slots || (!own.shape.is_empty() && own.shape.remove(0) == plan.slots());
            if !slots_agree || !declaration.allows(spec, &sizes, &own) {
                let slots = if has_slots { format!(" for each of {} slots", plan.slots()) } else { String::new() };
                return complain(format!("it gave {layout} for output `{}`, which is {spec}{slots}", spec.name));
            }
        }
        Ok(())
    }

    /// The size of each named axis in a plan's inputs.
    fn sizes_in(&self, plan: &Plan) -> Sizes {
        let declaration = &self.declaration;
        let mut sizes = Sizes::from_elem(0, declaration.axes.len());
        for (spec, layout) in declaration.inputs.iter().zip(&plan.signature.inputs) {
            // From the end, since an array may have gained a first axis.
            for (axis, &extent) in spec.shape.iter().rev().zip(layout.shape.iter().rev()) {
                if let Some(index) = axis.name().and_then(|name| declaration.axis(name)) {
                    sizes[index] = extent;
                }
            }
        }
        sizes
    }

    fn record<'a>(&self, run: &Run, served: impl Iterator<Item = &'a Share>) {
        self.metrics.record_run(run.summary, served.map(|share| (share.arrived, share.members.unwrap_or(1))));
    }

    /// Copies each job's results out of a lane whose run has finished.
    pub(crate) fn scatter(&self, lane: &LaneState, run: &Run) -> Vec<Result<Vec<Output>>> {
        let mut starts: SmallVec<[usize; 2]> = run.plan.outputs.iter().map(|span| span.start).collect();
        let mut results = Vec::with_capacity(run.shares.len());
        for (place, share) in run.shares.iter().enumerate() {
            let mut outputs = SmallVec::<[_; 2]>::new();
            for (index, start) in starts.iter_mut().enumerate() {
                let layout = run.plan.own_layout(index, share.rows, share.members);
                let range = *start..*start + layout.nbytes().expect("it is part of a plan");
                *start = range.end;
                outputs.push((layout, range));
            }
            let copy = |(layout, range)| self.copy_output(lane, share, layout, range);
            results.push(self.check_share(lane, run, place).and_then(|()| outputs.into_iter().map(copy).collect()));
        }
        self.record(run, run.shares.iter().zip(&results).filter(|(_, result)| result.is_ok()).map(|(share, _)| share));
        results
    }

    fn copy_output(&self, lane: &LaneState, share: &Share, layout: Layout, range: Range<usize>) -> Result<Output> {
        if !share.keep_on_device {
            let bytes = lane.read_results(|results| heap::copy_of(&results[range]))?;
            self.program.check_finite(&layout, &bytes)?;
            return Ok(Output { layout, place: Place::Host(bytes) });
        }
        let buffer = copy_on_device(lane, range, &layout)?;
        if self.program.non_finite_cause.get().is_some() {
            self.program.check_finite(&layout, &buffer.download()?)?;
        }
        Ok(Output { layout, place: Place::Device(buffer) })
    }

    /// Like `scatter`, straight to the caller's arrays, which are of the right sizes. It writes all of them or none.
    pub(crate) fn scatter_into(&self, lane: &LaneState, run: &Run, results: &mut [&mut [u8]]) -> Result<()> {
        let Plan { outputs: spans, signature, .. } = &run.plan;
        (0..run.shares.len()).try_for_each(|place| self.check_share(lane, run, place))?;
        lane.read_results(|all| {
            for (index, (span, layout)) in spans.iter().zip(&signature.outputs).enumerate() {
                let nbytes = results.iter().skip(index).step_by(spans.len()).map(|result| result.len()).sum();
                self.program.check_finite(layout, &all[span.clone()][..nbytes])?;
            }
            for (index, span) in spans.iter().enumerate() {
                let mut rest = &all[span.clone()];
                for result in results.iter_mut().skip(index).step_by(spans.len()) {
                    result.copy_from_slice(rest.split_off(..result.len()).expect("the plan has room for its results"));
                }
            }
            self.record(run, run.shares.iter());
            Ok(())
        })
    }

    /// Makes the checks of a request that had to wait for the end of its run.
    fn check_share(&self, lane: &LaneState, run: &Run, place: usize) -> Result<()> {
        let declaration = &self.declaration;
        if run.plan.placement.inputs_on_device
            && let Some(index) = lane.memory.signals.verdict(place).load(Acquire).checked_sub(1)
        {
            let spec = &declaration.inputs[index as usize];
            let ValueRange { lowest, highest } = spec.values.expect("only inputs with values are checked");
            bail!(InvalidArgument, "input `{}` holds a value outside its range of {lowest} to {highest}", spec.name);
        }
        self.program.check_verdict(lane.index, &run.plan, place)?;
        let share = &run.shares[place];
        let Some(wanted) = &share.wanted else { return Ok(()) };
        for (index, wanted) in wanted.iter().enumerate() {
            let result = run.plan.own_layout(index, share.rows, None);
            request::check_result(&declaration.output_name(index), &result, wanted)?;
        }
        Ok(())
    }
}

fn check_on_device(
    lane: &LaneState,
    integers: &Region,
    width: usize,
    values: ValueRange,
    place: usize,
    input: usize,
) -> Result<()> {
    let copier = lane.stream.context.part::<Copier>()?;
    let verdict = (&lane.memory.signals, place, input as u32 + 1);
    let _active = lane.stream.core.activate()?;
    // SAFETY: `uses` covers the lane's memory, of which `integers` is a part, and the context is current.
    let check = || unsafe { copier.check(integers, width, values, verdict, lane.stream.raw) };
    ordering::submit(&lane.stream, &lane.uses, check).map(drop)
}

/// A buffer of its own for part of a lane's output. The lane's next run comes after the copy, on the same stream.
fn copy_on_device(lane: &LaneState, range: Range<usize>, layout: &Layout) -> Result<Arc<Buffer>> {
    let memory = Allocation::on_device(lane.stream.context.clone(), &lane.stream, range.len(), Some(Counter::Buffers))?;
    let target = Region::whole(memory);
    transfer::copy(&lane.stream, Route::OnDevice, &target, &lane.memory.output.slice(range.start, range.len())?)?;
    // Without an event now, the buffer's first use would wait for all that the lane has run by then.
    lane.stream.event_for(lane.stream.latest())?;
    Ok(Buffer::of(target, Access::Write, Some(Box::new(layout.clone()))))
}
