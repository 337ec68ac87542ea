//! How requests lie together in a pack, and the sizes that packs come in.
//!
//! The row axis is the first named axis that begins an input. In a pack, an array that begins with it has the rows of
//! all the requests end to end. Any other array gains a first axis, with a slot for each request. With no row axis, a
//! request counts as one row.
//!
//! A graph serves one size, so sizes are kept few: rows are rounded up, and the count of slots follows from the rows.

use crate::base::layout::Layout;
use crate::error::{Result, bail};
use crate::pipeline::options::Options;
use crate::pipeline::request::{ArraySpec, Axis, Declaration, Sizes};
use std::sync::Arc;

/// Sizes are at least this many rows apart, unless that would waste more than `SMALLEST_STEP_BYTES`.
const SMALLEST_STEP: usize = 16;
const SMALLEST_STEP_BYTES: usize = 4096;
/// What a lane holds for a pack's inputs, or outputs, when no option bounds that.
const DEFAULT_PACK_BYTES: usize = 32 << 20;

/// Rounds up to one of eight sizes in each doubling, so that totals recur and at most an eighth is wasted.
fn round_up(rows: usize, smallest_step: usize) -> usize {
    rows.max(1).next_multiple_of((rows.next_power_of_two() / 16).max(smallest_step))
}

/// The sizes that packs come in.
#[derive(Clone, Copy)]
enum Rounding {
    None,
    EightInEachDoubling { smallest_step: usize },
    TwoInEachDoubling,
}

/// The bytes that one side of a pack takes.
#[derive(Clone, Copy, Default)]
struct Cost {
    per_row: usize,
    per_request: usize,
}

impl Cost {
    /// There is none if `size_of` lacks the size of an axis other than the row axis.
    fn of(specs: &[ArraySpec], row_axis: Option<&str>, size_of: impl Fn(&Axis) -> Option<usize>) -> Option<Self> {
        let mut cost = Self::default();
        for spec in specs {
            let has_rows = spec.starts_with(row_axis);
            let mut bytes = spec.element.size();
            for axis in &spec.shape[usize::from(has_rows)..] {
                bytes = bytes.saturating_mul(size_of(axis)?);
            }
            let total = if has_rows { &mut cost.per_row } else { &mut cost.per_request };
            *total = total.saturating_add(bytes);
        }
        Some(cost)
    }

    fn total(self, rows: usize, requests: usize) -> usize {
        self.per_row.saturating_mul(rows).saturating_add(self.per_request.saturating_mul(requests))
    }
}

fn largest_size(declaration: &Declaration, axis: &Axis) -> Option<usize> {
    match axis {
        Axis::Fixed { size } => Some(*size),
        Axis::Named { name } => declaration.max_sizes.get(name).copied(),
    }
}

fn find_row_axis(declaration: &Declaration) -> Option<&str> {
    declaration.inputs.iter().find_map(|spec| spec.shape.first()?.name())
}

/// The limit on the bytes of one side, for a pipeline that was given none.
pub(crate) fn default_byte_limit(specs: &[ArraySpec], declaration: &Declaration, options: &Options) -> usize {
    let requests = options.max_packed_requests;
    let row_axis = if requests > 0 { find_row_axis(declaration) } else { None };
    let cost = Cost::of(specs, row_axis, |axis| largest_size(declaration, axis));
    let Some(cost) = cost.filter(|_| !specs.is_empty()) else { return options.unbounded_bytes };
    let longest = row_axis.map_or(Some(1), |name| declaration.max_sizes.get(name).copied());
    match (options.max_packed_rows, longest) {
        _ if requests == 0 => cost.per_request,
        (Some(rows), _) => cost.total(rows, requests.min(rows)),
        (None, Some(longest)) => {
            let full = cost.total(longest.saturating_mul(requests), requests);
            full.min(DEFAULT_PACK_BYTES).max(cost.total(longest, 1))
        }
        (None, None) => options.unbounded_bytes,
    }
}

/// What a pack can hold, for requests whose other axes agree.
#[derive(Clone, Copy)]
pub(crate) struct Capacity {
    pub(crate) rows: usize,
    pub(crate) requests: usize,
    rounding: Rounding,
}

impl Capacity {
    /// The size of the smallest pack with this many rows.
    pub(crate) fn size_for(self, rows: usize) -> usize {
        let size = match self.rounding {
            Rounding::None => rows.max(1),
            Rounding::EightInEachDoubling { smallest_step } => round_up(rows, smallest_step),
            Rounding::TwoInEachDoubling => round_up(rows, (rows.next_power_of_two() / 4).max(SMALLEST_STEP)),
        };
        size.min(self.rows)
    }

    /// Every size above `rows`, in rising order.
    pub(crate) fn sizes_above(self, rows: usize) -> impl Iterator<Item = usize> {
        let next = move |rows: &usize| (*rows < self.rows).then(|| self.size_for(rows + 1));
        std::iter::successors(next(&rows), next)
    }

    pub(crate) fn slots(self, size: usize) -> usize {
        size.min(self.requests)
    }
}

pub(crate) struct Packing {
    pub(crate) declaration: Arc<Declaration>,
    /// Whether the pipeline declared these arrays, and not a `Batch`. Only then does the body get positions.
    pub(crate) is_declared: bool,
    /// Its place among the declaration's axes.
    pub(crate) row_axis: Option<usize>,
    /// No pack has more rows, whatever its other axes.
    pub(crate) max_rows: usize,
}

impl Packing {
    pub(crate) fn new(declaration: Arc<Declaration>, is_declared: bool, options: &Options) -> Result<Self> {
        if declaration.outputs.is_empty() {
            bail!(InvalidArgument, "a pipeline that packs declared inputs must declare its outputs, to share them out");
        }
        let row_name = find_row_axis(&declaration);
        for spec in declaration.inputs.iter().chain(&declaration.outputs) {
            if let Some(name) = spec.shape.iter().skip(1).filter_map(Axis::name).find(|name| Some(*name) == row_name) {
                bail!(
                    InvalidArgument,
                    "`{}` is {spec}, but requests are packed along `{name}`, which may only be a first axis: reorder \
                     its axes, or set max_packed_requests to 0",
                    spec.name
                );
            }
        }
        let row_axis = row_name.and_then(|name| declaration.axis(name));
        let longest = row_axis.map_or(Some(1), |index| declaration.axes[index].max).unwrap_or(usize::MAX);
        let smallest = |axis: &Axis| if let Axis::Fixed { size } = axis { Some(*size) } else { Some(1) };
        let smallest_row = Cost::of(&declaration.inputs, row_name, smallest).unwrap_or_default().per_row;
        let max_rows = (longest.max(1).saturating_mul(options.max_packed_requests))
            .min(options.max_packed_rows.unwrap_or(usize::MAX))
            .min(options.max_input_bytes / smallest_row.max(1))
            .min(i32::MAX as usize);
        Ok(Self { declaration, is_declared, row_axis, max_rows })
    }

    fn row_name(&self) -> Option<&str> {
        self.row_axis.map(|index| self.declaration.axes[index].name.as_str())
    }

    pub(crate) fn has_rows(&self, spec: &ArraySpec) -> bool {
        spec.starts_with(self.row_name())
    }

    pub(crate) fn capacity(&self, options: &Options, sizes: &Sizes) -> Capacity {
        let declaration = &*self.declaration;
        let size_of = |axis: &Axis| declaration.size(axis, sizes).or(largest_size(declaration, axis)).or(Some(0));
        let cost_of = |specs| Cost::of(specs, self.row_name(), size_of).unwrap_or_default();
        let input = cost_of(&declaration.inputs);
        let sides = [(input, options.max_input_bytes), (cost_of(&declaration.outputs), options.max_output_bytes)];

        // The slots leave room for the longest request, or for half of the limit if nothing bounds one.
        let longest = self.row_axis.and_then(|index| declaration.axes[index].max).or(options.max_packed_rows);
        let mut requests = options.max_packed_requests.min(self.max_rows);
        for (cost, limit) in sides.iter().filter(|(cost, _)| cost.per_request > 0) {
            let for_rows = match longest {
                Some(rows) => cost.total(rows.min(self.max_rows), 0),
                None => cost.total(self.max_rows, 0).min(limit / 2),
            };
            let slots = limit.saturating_sub(for_rows) / cost.per_request;
            requests = requests.min(slots.max(usize::from(cost.per_request <= *limit)));
        }
        let mut rows = if self.row_axis.is_some() && requests > 0 { self.max_rows } else { requests };
        for (cost, limit) in sides.iter().filter(|(cost, _)| cost.per_row > 0) {
            rows = rows.min(limit.saturating_sub(cost.total(0, requests)) / cost.per_row);
        }
        let row_bytes = if self.row_axis.is_some() { input.per_row } else { input.per_request };
        let smallest_step = if self.is_declared {
            1 << (SMALLEST_STEP_BYTES / row_bytes.max(1)).clamp(1, SMALLEST_STEP).ilog2()
        } else {
            // A body with no declared arrays is promised multiples of this, and may work in tiles.
            SMALLEST_STEP
        };
        let rounding = if options.spare_rows_are_free {
            Rounding::TwoInEachDoubling
        } else if options.rounds_up {
            Rounding::EightInEachDoubling { smallest_step }
        } else {
            Rounding::None
        };
        Capacity { rows, requests: requests.min(rows), rounding }
    }

    /// The layout of an array in a pack, where `sizes` has the pack's rows. There is none if only the body can say it.
    pub(crate) fn layout(&self, spec: &ArraySpec, sizes: &Sizes, slots: usize) -> Option<Layout> {
        let mut layout = self.declaration.layout(spec, sizes)?;
        if !self.has_rows(spec) {
            layout.shape.insert(0, slots);
        }
        Some(layout)
    }
}
