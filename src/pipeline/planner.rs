//! Checks requests, and chooses the plan in which one, or a pack of them, runs.

use super::declaration::{Declaration, Sizes};
use super::lane::LaneState;
use super::options::Options;
use super::packing::{Capacity, Packing};
use super::plan::{self, Plan};
use super::program::Program;
use super::request::{Input, Request, Source};
use crate::base::layout::Layout;
use crate::context::Shared;
use crate::error::{Result, bail};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// A pack with no graph of its own size may borrow one of up to this many times its rows.
const LARGEST_STAND_IN: usize = 4;
/// How often a size borrows a graph before it gets its own.
const USES_BEFORE_OWN_GRAPH: u32 = 16;

/// What decides which requests can run together.
#[derive(Clone)]
pub(super) struct Extent {
    /// In a packing pipeline, the row axis is left at 0.
    pub(super) sizes: Sizes,
    pub(super) rows: usize,
    pub(super) capacity: Capacity,
}

/// Where a pack's arrays are.
#[derive(Clone, Copy, Default)]
pub(super) struct Placement {
    pub(super) inputs_on_device: bool,
    pub(super) keep_on_device: bool,
}

impl Placement {
    /// Inputs are staged on the device if any is there, and outputs come to the host if any request needs them.
    pub(super) fn of<'a, 'b: 'a>(mut requests: impl Iterator<Item = &'a Request<'b>> + Clone) -> Self {
        Self {
            inputs_on_device: requests.clone().flat_map(|request| &request.inputs).any(Input::is_on_device),
            keep_on_device: requests.all(|request| request.keep_on_device),
        }
    }

    fn apply(self, plan: Plan) -> Plan {
        Plan { inputs_on_device: self.inputs_on_device, keep_on_device: self.keep_on_device, ..plan }
    }
}

pub(super) struct Planner {
    pub(super) context: Arc<Shared>,
    pub(super) declaration: Arc<Declaration>,
    /// There is none without declared arrays, even if `run_many` packs.
    pub(super) packing: Option<Packing>,
}

impl Planner {
    /// Checks that each array is what its layout says, and is where the lanes can reach it.
    pub(super) fn check_arrays(&self, request: &Request) -> Result<()> {
        for (index, input) in request.inputs.iter().enumerate() {
            if let Some(name) = input.name.as_ref()
                && self.declaration.is_empty()
            {
                bail!(
                    InvalidArgument,
                    "an input is named `{name}`, but this pipeline declares none: pass them in order"
                );
            }
            match &input.source {
                Source::Host(bytes) => plan::check_flat("request", bytes, input.layout.nbytes()?)?,
                Source::Device { region, .. } => {
                    self.context
                        .core
                        .require_same("the pipeline", &region.memory.context.core, || format!("input {index}"))?;
                }
                Source::Absent => {}
            }
        }
        Ok(())
    }

    /// Checks a request against the declared arrays and the limits, bar its values, and puts its inputs in order.
    pub(super) fn measure(&self, request: &mut Request, options: &Options) -> Result<Extent> {
        let mut sizes = self.declaration.arrange(request)?;
        let Some(packing) = &self.packing else {
            let rows = self.plan_unpacked(request, &sizes, options)?.first_extent();
            return Ok(Extent { sizes, rows, capacity: Capacity::ONE });
        };
        let rows = packing.take_rows(&mut sizes);
        let capacity = packing.capacity(&self.declaration, options, &sizes);
        if rows.max(1) > capacity.rows {
            let Options { max_input_bytes, max_output_bytes, .. } = options;
            bail!(
                TooLarge,
                "input `{}` has {rows} rows, and a pack of them has room for {}: split the request, or raise \
                 max_packed_rows, max_input_bytes ({max_input_bytes}) or max_output_bytes ({max_output_bytes})",
                self.declaration.inputs[0].name,
                capacity.rows
            );
        }
        Ok(Extent { sizes, rows, capacity })
    }

    /// The plan of a request that runs alone at its own size. Without declared arrays, `sizes` is empty.
    pub(super) fn plan_unpacked(&self, request: &Request, sizes: &Sizes, options: &Options) -> Result<Plan> {
        let inputs = request.inputs.iter().map(|input| input.layout.clone()).collect();
        let outputs = match &self.declaration.outputs[..] {
            _ if self.declaration.outputs_are_hints => None,
            [] => request.outputs.clone(),
            specs => specs.iter().map(|spec| self.declaration.layout(spec, sizes)).collect(),
        };
        let mut plan = Plan::new(inputs, outputs, options)?;
        // A body that `run_many` packs for gets offsets for a single request too.
        if options.max_packed_requests > 0 {
            plan.add_offsets(1, plan.first_extent())?;
        }
        Ok(Placement::of(std::iter::once(request)).apply(plan))
    }

    /// The plan of a pack of `size` rows, for requests like the one with this extent.
    pub(super) fn plan_pack(
        &self,
        like: &Extent,
        size: usize,
        placement: Placement,
        options: &Options,
    ) -> Result<Plan> {
        let packing = self.packing.as_ref().expect("only a packing pipeline has packs");
        let mut sizes = like.sizes.clone();
        if let Some(index) = packing.row_axis {
            sizes[index] = size;
        }
        let slots = like.capacity.slots(size);
        let layouts = |specs: &[_]| -> Option<Vec<Layout>> {
            specs.iter().map(|spec| packing.layout(&self.declaration, spec, &sizes, slots)).collect()
        };
        let inputs = layouts(&self.declaration.inputs).expect("the inputs name their own axes");
        let mut plan = Plan::new(inputs, layouts(&self.declaration.outputs), options)?;
        plan.add_offsets(slots, size)?;
        plan.add_positions(size);
        Ok(placement.apply(plan))
    }

    /// The plan in which this lane best runs a pack of `rows`.
    ///
    /// Calling a model's body, and capturing it, can take as long as tens of replays. So a lane that has not been
    /// warmed up makes graphs for powers of two first. They stand in for the sizes below, until those prove frequent.
    pub(super) fn choose_pack_plan(
        &self,
        lane: &mut LaneState,
        program: &Program,
        like: &Extent,
        rows: usize,
        placement: Placement,
    ) -> Result<Plan> {
        let options = &program.options;
        let size = like.capacity.size_for(rows);
        let exact = self.plan_pack(like, size, placement, options)?;
        if !options.graphs || !options.rounds_up || options.spare_rows_are_free || lane.graphs.has_graph(&exact) {
            return Ok(exact);
        }
        let is_frequent = lane.graphs.uses(&exact) >= USES_BEFORE_OWN_GRAPH;
        if options.capture_on_demand && is_frequent && lane.graphs.deserves_graph(&exact) {
            return Ok(exact);
        }
        for larger in like.capacity.sizes_above(size).take_while(|&larger| larger <= size * LARGEST_STAND_IN) {
            let stand_in = self.plan_pack(like, larger, placement, options)?;
            if lane.graphs.has_graph(&stand_in) {
                lane.graphs.record_use(&exact);
                return Ok(stand_in);
            }
        }
        let captures_work = program.counters.failed_captures.load(Relaxed) == 0;
        if options.capture_on_demand && captures_work && lane.graphs.has_room() {
            return self.plan_pack(like, like.capacity.size_for(size.next_power_of_two()), placement, options);
        }
        Ok(exact)
    }
}
