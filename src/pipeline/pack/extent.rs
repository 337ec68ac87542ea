//! Chooses the plan in which a pack runs.

use super::{Capacity, Packing, Placement, Plan};
use crate::base::layout::Layout;
use crate::error::Result;
use crate::pipeline::graph::GraphCache;
use crate::pipeline::options::Options;
use crate::pipeline::request::Sizes;
use std::sync::Arc;

/// A pack with no graph of its own size may borrow one of up to this many times its rows.
const LARGEST_STAND_IN: usize = 4;
/// How often a size borrows a graph before it gets its own.
const USES_BEFORE_OWN_GRAPH: u32 = 16;

/// What the requests of one pack have in common.
#[derive(Clone)]
pub(crate) struct Extent {
    pub(crate) packing: Arc<Packing>,
    /// The row axis is left at 0.
    pub(crate) sizes: Sizes,
    pub(crate) capacity: Capacity,
}

impl Extent {
    pub(crate) fn agrees_with(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.packing, &other.packing) && self.sizes == other.sizes
    }

    /// The plan of the smallest pack that holds this many rows.
    pub(crate) fn plan(&self, rows: usize, placement: Placement, options: &Options) -> Result<Plan> {
        let packing = &self.packing;
        let size = self.capacity.size_for(rows);
        let mut sizes = self.sizes.clone();
        if let Some(index) = packing.row_axis {
            sizes[index] = size;
        }
        let slots = self.capacity.slots(size);
        let layouts = |specs: &[_]| -> Option<Vec<Layout>> {
            specs.iter().map(|spec| packing.layout(spec, &sizes, slots)).collect()
        };
        let inputs = layouts(&packing.declaration.inputs).expect("the inputs name their own axes");
        let mut plan = Plan::new(inputs, layouts(&packing.declaration.outputs), placement, options)?;
        plan.outputs_have_rows = Some(packing.declaration.outputs.iter().map(|spec| packing.has_rows(spec)).collect());
        plan.add_offsets(slots, size)?;
        if packing.is_declared {
            plan.add_positions(size);
        }
        Ok(plan)
    }

    /// The plan in which a lane with these graphs best runs a pack of `rows`.
    ///
    /// Calling a model's body, and capturing it, can take as long as tens of replays. So a lane that has not been
    /// warmed up makes graphs for powers of two first. They stand in for the sizes below, until those prove frequent.
    /// Packs with no declared arrays never borrow, since their sizes are the caller's choice and not the queue's.
    pub(crate) fn choose_plan<G>(
        &self,
        rows: usize,
        placement: Placement,
        graphs: &mut GraphCache<Plan, G>,
        captures_work: bool,
        options: &Options,
    ) -> Result<Plan> {
        let size = self.capacity.size_for(rows);
        let exact = self.plan(size, placement, options)?;
        let borrows = self.packing.is_declared && options.graphs && options.rounds_up && !options.spare_rows_are_free;
        if !borrows || graphs.has_graph(&exact) {
            return Ok(exact);
        }
        let is_frequent = graphs.uses(&exact) >= USES_BEFORE_OWN_GRAPH;
        if options.capture_on_demand && is_frequent && graphs.deserves_graph(&exact) {
            return Ok(exact);
        }
        for larger in self.capacity.sizes_above(size).take_while(|&larger| larger <= size * LARGEST_STAND_IN) {
            let stand_in = self.plan(larger, placement, options)?;
            if graphs.has_graph(&stand_in) {
                graphs.record_use(&exact);
                return Ok(stand_in);
            }
        }
        if options.capture_on_demand && captures_work && graphs.has_room() {
            return self.plan(size.next_power_of_two(), placement, options);
        }
        Ok(exact)
    }
}
