//! A checked request, and whether it fits in a pack with others.

use super::{Extent, Packing, Placement, Plan};
use crate::error::{Result, bail};
use crate::pipeline::options::Options;
use crate::pipeline::queue::{Fit, Packable};
use crate::pipeline::request::{Declaration, Request};
use std::sync::Arc;
use std::time::Instant;

/// What a job needs of a lane.
pub(crate) enum Needs {
    /// A run of its own, at its own size.
    OwnRun(Plan),
    PlaceInPack(Extent),
    /// The lane itself, which its caller keeps: for a lease, a step of warming up, or a blocking call.
    Lane,
}

pub(crate) struct Job<'a> {
    /// It has one input for each declared one, in their order.
    pub(crate) request: Request<'a>,
    pub(crate) rows: usize,
    pub(crate) needs: Needs,
    pub(crate) arrived: Instant,
}

impl<'a> Job<'a> {
    pub(crate) fn for_lane() -> Self {
        Self { request: Request::new([]), rows: 0, needs: Needs::Lane, arrived: Instant::now() }
    }

    /// Checks a request's shapes, for a run of its own.
    pub(crate) fn alone(mut request: Request<'a>, declaration: &Declaration, options: &Options) -> Result<Self> {
        let sizes = declaration.arrange(&mut request)?;
        let inputs = request.inputs.iter().map(|input| input.layout.clone()).collect();
        let outputs = match &declaration.outputs[..] {
            _ if declaration.outputs_are_hints => None,
            [] => request.outputs.take(),
            specs => specs.iter().map(|spec| declaration.layout(spec, &sizes)).collect(),
        };
        let mut plan = Plan::new(inputs, outputs, Placement::of([&request]), options)?;
        let rows = plan.first_extent();
        // A body that `run_many` packs for gets offsets for a single request too.
        if options.max_packed_requests > 0 {
            plan.add_offsets(1, rows)?;
        }
        Ok(Self { request, rows, needs: Needs::OwnRun(plan), arrived: Instant::now() })
    }

    /// Checks a request's shapes, for a place in a pack.
    pub(crate) fn packed(mut request: Request<'a>, packing: &Arc<Packing>, options: &Options) -> Result<Self> {
        let mut sizes = packing.declaration.arrange(&mut request)?;
        let rows = packing.row_axis.map_or(1, |index| std::mem::take(&mut sizes[index]));
        let capacity = packing.capacity(options, &sizes);
        if rows.max(1) > capacity.rows {
            let Options { max_input_bytes, max_output_bytes, .. } = options;
            bail!(
                TooLarge,
                "input `{}` has {rows} rows, and a pack of them has room for {}: split the request, or raise \
                 max_packed_rows, max_input_bytes ({max_input_bytes}) or max_output_bytes ({max_output_bytes})",
                packing.declaration.inputs[0].name,
                capacity.rows
            );
        }
        let extent = Extent { packing: packing.clone(), sizes, capacity };
        Ok(Self { request, rows, needs: Needs::PlaceInPack(extent), arrived: Instant::now() })
    }

    /// A job that the queue can keep, whatever becomes of its caller.
    pub(crate) fn into_owned(self) -> Result<Job<'static>> {
        Ok(Job { request: self.request.into_owned()?, rows: self.rows, needs: self.needs, arrived: self.arrived })
    }

    pub(crate) fn extent(&self) -> Option<&Extent> {
        if let Needs::PlaceInPack(extent) = &self.needs { Some(extent) } else { None }
    }

    fn load(&self) -> Option<Load> {
        Some(Load { extent: self.extent()?.clone(), rows: self.rows, requests: self.request.slots() })
    }

    fn add_to(&self, load: &mut Load) -> Fit {
        let capacity = load.extent.capacity;
        if load.requests >= capacity.requests {
            return Fit::Full;
        }
        let has_room =
            load.rows + self.rows <= capacity.rows && load.requests + self.request.slots() <= capacity.requests;
        if !has_room || !self.extent().is_some_and(|extent| extent.agrees_with(&load.extent)) {
            return Fit::Misfit;
        }
        load.rows += self.rows;
        load.requests += self.request.slots();
        Fit::Added
    }
}

/// Whether the queue would give all of these jobs to one lane.
pub(crate) fn is_one_pack(jobs: &[Job]) -> bool {
    match jobs {
        [] => false,
        [_] => true,
        [first, rest @ ..] => {
            let Some(mut load) = first.load() else { return false };
            rest.iter().all(|job| job.add_to(&mut load) == Fit::Added)
        }
    }
}

/// The rows that a pack of these jobs needs. It has no more slots than rows, so at least one for each.
pub(crate) fn rows_needed(jobs: &[Job]) -> usize {
    jobs.iter().map(|job| job.rows).sum::<usize>().max(jobs.len())
}

pub(crate) struct Load {
    extent: Extent,
    rows: usize,
    requests: usize,
}

/// In the queue, a job has its reply beside it.
impl<Reply> Packable for (Job<'_>, Reply) {
    type Load = Load;

    fn load(&self) -> Option<Load> {
        self.0.load()
    }

    fn add_to(&self, load: &mut Load) -> Fit {
        self.0.add_to(load)
    }

    fn is_half_full(load: &Load) -> bool {
        2 * load.rows >= load.extent.capacity.rows
    }
}
