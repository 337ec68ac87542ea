//! Runs requests on a lane: gathers their inputs, starts the work, and scatters the results. It knows nothing of
//! callers, or of how a lane is come by.

use super::copier::Copier;
use super::declaration::{self, Sizes};
use super::finite;
use super::lane::LaneState;
use super::launch::Capture;
use super::metrics::RunSummary;
use super::plan::Plan;
use super::planner::Planner;
use super::program::Program;
use super::request::{Output, Place, Request, Source};
use super::spec::{ArraySpec, ValueRange};
use crate::base::access::Access;
use crate::base::layout::Layout;
use crate::base::{heap, stats::Counter, wait};
use crate::driver::memory::Route;
use crate::error::{CudaError, Result, bail};
use crate::memory::{Allocation, Buffer, Region, ordering, transfer};
use smallvec::SmallVec;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Instant;

/// One request's part in a run.
pub(super) struct Share {
    pub(super) rows: usize,
    /// How many slots it has, if it stands for several requests.
    pub(super) members: Option<usize>,
    pub(super) keep_on_device: bool,
    /// What the caller has room for, where that could not be checked before the run.
    pub(super) wanted: Option<Vec<Layout>>,
}

/// Work that has been started on a lane.
pub(super) struct Run {
    /// With its outputs.
    pub(super) plan: Plan,
    pub(super) shares: SmallVec<[Share; 1]>,
    pub(super) summary: RunSummary,
}

pub(super) struct Executor {
    pub(super) program: Program,
    pub(super) planner: Planner,
}

fn write_integers(bytes: &mut [u8], values: impl Iterator<Item = usize>) {
    for (word, value) in bytes.as_chunks_mut().0.iter_mut().zip(values) {
        *word = (value as i32).to_ne_bytes();
    }
}

/// Writes the plan's offsets and positions, if it has them, and zeroes the padding between its arrays.
pub(super) fn write_indices(staging: &mut [u8], plan: &Plan, rows: impl Iterator<Item = usize> + Clone) {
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
pub(super) fn fill_spare(bytes: &mut [u8], spec: Option<&ArraySpec>) {
    match spec.and_then(|spec| Some((spec.filler()?, spec.element.size()))) {
        None => bytes.fill(0),
        Some((value, width)) => {
            bytes.chunks_exact_mut(width).for_each(|item| item.copy_from_slice(&value.to_le_bytes()[..width]));
        }
    }
}

impl Executor {
    /// Starts `requests`, which lie end to end in `plan`, and have `rows` each.
    pub(super) fn run(
        &self,
        lane: &mut LaneState,
        plan: Plan,
        requests: &[&Request],
        rows: impl Iterator<Item = usize> + Clone,
    ) -> Result<Run> {
        let started = Instant::now();
        if plan.inputs_on_device {
            self.gather_on_device(lane, &plan, requests, rows.clone()).inspect_err(|_| lane.mark_broken())?;
        } else {
            self.gather_on_host(lane, &plan, requests, rows.clone());
        }
        let share = |(request, rows): (&&Request, usize)| {
            let wanted = if plan.has_outputs { None } else { request.outputs.clone() };
            Share {
                rows,
                members: request.members.as_ref().map(Vec::len),
                keep_on_device: request.keep_on_device,
                wanted,
            }
        };
        let shares = requests.iter().zip(rows).map(share).collect();
        self.start(lane, plan, shares, started, Capture::OnceItRecurs)
    }

    /// Starts a plan whose inputs are in place.
    pub(super) fn start(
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

    pub(super) fn gather_on_host(
        &self,
        lane: &LaneState,
        plan: &Plan,
        requests: &[&Request],
        rows: impl Iterator<Item = usize> + Clone,
    ) {
        lane.write_staging(|staging| {
            for (index, span) in plan.inputs.iter().enumerate() {
                let spec = self.planner.declaration.inputs.get(index);
                let mut room = &mut staging[span.clone()];
                for input in requests.iter().map(|request| &request.inputs[index]) {
                    let piece = room.split_off_mut(..input.nbytes()).expect("the plan has room for its requests");
                    match &input.source {
                        Source::Host(bytes) => piece.copy_from_slice(bytes),
                        Source::Device { .. } | Source::Absent => fill_spare(piece, spec),
                    }
                }
                fill_spare(room, spec);
            }
            let rows_of_slots = requests.iter().zip(rows).flat_map(|(request, rows)| {
                let own_slot = request.members.is_none().then_some(rows);
                request.members.iter().flatten().copied().chain(own_slot)
            });
            write_indices(staging, plan, rows_of_slots);
        });
    }

    /// Puts every input on the device, piece by piece, so that those which are there already stay there.
    fn gather_on_device(
        &self,
        lane: &mut LaneState,
        plan: &Plan,
        requests: &[&Request],
        rows: impl Iterator<Item = usize> + Clone,
    ) -> Result<()> {
        lane.clear_input_from(0)?;
        lane.used_input_bytes = plan.bytes_in();
        lane.write_staging(|staging| write_indices(staging, plan, rows));
        for place in 0..requests.len() {
            lane.memory.signals.verdict(place).store(0, Release);
        }
        for (index, span) in plan.inputs.iter().enumerate() {
            let spec = self.planner.declaration.inputs.get(index);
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
            for (place, input) in requests.iter().map(|request| &request.inputs[index]).enumerate() {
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
        let Planner { declaration, packing, .. } = &self.planner;
        let said = &plan.signature.outputs;
        let complain = |complaint: String| Err(CudaError::Body(Arc::from(Box::from(complaint))));
        if !declaration.outputs.is_empty() && said.len() != declaration.outputs.len() {
            return complain(format!("it gave {} outputs, but {} are declared", said.len(), declaration.outputs.len()));
        }
        let sizes = self.sizes_in(plan);
        for (spec, layout) in declaration.binding_outputs().iter().zip(said) {
            let mut own = layout.clone();
            let has_slots = packing.as_ref().is_some_and(|packing| !packing.has_rows(declaration, spec));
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
        let declaration = &self.planner.declaration;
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

    /// The layout of the part of an output that belongs to a request of `rows`.
    pub(super) fn own_layout(&self, plan: &Plan, index: usize, rows: usize) -> Layout {
        let mut layout = plan.signature.outputs[index].clone();
        let Planner { declaration, packing, .. } = &self.planner;
        match packing {
            Some(packing) if packing.has_rows(declaration, &declaration.outputs[index]) => layout.shape[0] = rows,
            Some(_) => _ = layout.shape.remove(0),
            None => {}
        }
        layout
    }

    fn layout_of_share(&self, plan: &Plan, index: usize, share: &Share) -> Layout {
        let mut layout = self.own_layout(plan, index, share.rows);
        if let Some(members) = share.members
            && layout.shape.len() < plan.signature.outputs[index].shape.len()
        {
            layout.shape.insert(0, members);
        }
        layout
    }

    /// Copies each request's results out of a lane whose run has finished.
    pub(super) fn scatter(&self, lane: &LaneState, run: &Run) -> Vec<Result<Vec<Output>>> {
        let mut starts: SmallVec<[usize; 2]> = run.plan.outputs.iter().map(|span| span.start).collect();
        let mut results = Vec::with_capacity(run.shares.len());
        lane.read_results(|host_output| {
            for (place, share) in run.shares.iter().enumerate() {
                let mut outputs = Vec::with_capacity(starts.len());
                for (index, start) in starts.iter_mut().enumerate() {
                    let layout = self.layout_of_share(&run.plan, index, share);
                    let range = *start..*start + layout.nbytes().expect("it is part of a plan");
                    *start = range.end;
                    let place = match share.keep_on_device {
                        true => copy_on_device(lane, range, &layout).map(Place::Device),
                        false => heap::copy_of(&host_output[range]).map(Place::Host),
                    };
                    outputs.push(place.map(|place| Output { layout, place }));
                }
                results.push(self.check_share(lane, run, place).and_then(|()| outputs.into_iter().collect()));
            }
        });
        results.into_iter().map(|outputs| finite::check_outputs(&self.program, outputs?)).collect()
    }

    /// Makes the checks of a request that had to wait for the end of its run.
    pub(super) fn check_share(&self, lane: &LaneState, run: &Run, place: usize) -> Result<()> {
        let declaration = &self.planner.declaration;
        if run.plan.inputs_on_device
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
            let result = self.own_layout(&run.plan, index, share.rows);
            declaration::check_result(&declaration.output_name(index), &result, wanted)?;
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
