//! The nodes that index a table, and what keeps each one's indices inside it.
//!
//! ONNX Runtime's CUDA kernels do not check an index. Past a table's end they give zeros, or fault the GPU for everyone.

use super::analysis::{Bounds, Call, Facts, Size, indexed_axes, place_of};
use crate::pipeline::ValueRange;

/// Which entries of the table a node reads.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reads {
    /// One for each index, along this axis.
    Along(i64),
    /// One for each row of the indices, whose columns go with successive axes.
    ByColumns,
    /// As many as the indices' second axis is long, from the first, whatever the indices hold.
    Positions,
    /// As many as the node's first input has tokens, from the index on.
    Run,
}

/// `indices` and `table` are places among a node's inputs.
#[derive(Clone, Copy)]
pub(super) struct Lookup {
    pub(super) indices: usize,
    pub(super) table: usize,
    pub(super) reads: Reads,
    /// Whether a negative index counts from the end.
    pub(super) wraps: bool,
}

pub(super) enum Remedy {
    /// The indices are inside the table in every run.
    Nothing,
    /// They are if this input holds only these values.
    Values(String, ValueRange),
    /// They are if this axis is no longer than this.
    Longest(String, i64),
    /// They are if this axis is no shorter than this.
    Shortest(String, i64),
    /// Only a check as the model runs can tell.
    Check,
}

pub(super) fn of(call: &Call) -> Vec<Lookup> {
    let wrapping = |reads| Lookup { indices: 1, table: 0, reads, wraps: true };
    let plain = |indices, table, reads| Lookup { indices, table, reads, wraps: false };
    let along = |attribute| Reads::Along(call.node.integer(attribute).unwrap_or(0));
    let rows = Reads::Along(0);
    let mut lookups = match call.operator() {
        "Gather" | "GatherElements" | "Scatter" | "ScatterElements" => vec![wrapping(along("axis"))],
        "GatherBlockQuantized" => vec![wrapping(along("gather_axis"))],
        "GatherND" | "ScatterND" => vec![wrapping(Reads::ByColumns)],
        "EmbedLayerNormalization" => {
            let positions = if call.input(8).is_some() { plain(8, 3, rows) } else { plain(0, 3, Reads::Positions) };
            vec![plain(0, 2, rows), plain(1, 4, rows), positions]
        }
        "RotaryEmbedding" if call.is_microsofts() => {
            let is_one_start = call.shape(1).is_some_and(|shape| shape.len() < 2);
            vec![plain(1, 2, if is_one_start { Reads::Run } else { rows })]
        }
        "RotaryEmbedding" => vec![plain(3, 1, rows)],
        "GroupQueryAttention" if call.node.is_set("do_rotary") => vec![plain(5, 7, rows), plain(9, 7, rows)],
        "RoiAlign" => vec![plain(2, 0, rows)],
        _ => Vec::new(),
    };
    lookups.retain(|lookup| call.input(lookup.indices).is_some() && call.input(lookup.table).is_some());
    lookups
}

impl Lookup {
    /// How many entries the table has along an axis.
    pub(super) fn entries<'a>(&self, call: &'a Call, axis: i64) -> Option<&'a Size> {
        let shape = call.shape(self.table)?;
        Some(&shape[place_of(axis, shape.len())?])
    }

    fn is_inside(&self, bounds: &Bounds, entries: &Size) -> bool {
        let starts_inside = bounds.lowest >= 0 || (self.wraps && Size::from(-bounds.lowest).is_at_most(entries));
        starts_inside && bounds.end.is_at_most(entries)
    }

    pub(super) fn remedy(&self, call: &Call) -> Remedy {
        let (Some(indices), Some(table)) = (call.input(self.indices), call.input(self.table)) else {
            return Remedy::Nothing;
        };
        let remedy = match self.reads {
            // No request can change a rank, and ONNX Runtime reads sizes on the CPU, where it checks.
            Reads::Along(_) if table.holds_sizes && indices.items.is_some() => Some(Remedy::Nothing),
            Reads::Along(axis) => self.entries(call, axis).and_then(|entries| self.along(indices, entries)),
            Reads::ByColumns => self.by_columns(call, indices),
            Reads::Positions => call.shape(self.indices).and_then(|shape| {
                let bounds = Bounds { lowest: 0, end: shape.get(1)?.clone(), are_reached: true };
                self.for_bounds(&bounds, self.entries(call, 0)?)
            }),
            Reads::Run => None,
        };
        remedy.unwrap_or(Remedy::Check)
    }

    fn along(&self, indices: &Facts, entries: &Size) -> Option<Remedy> {
        let Some(origin) = &indices.origin else { return self.for_bounds(indices.bounds.as_ref()?, entries) };
        let entries = entries.number().filter(|entries| (1..=i32::MAX.into()).contains(entries))?;
        let lowest = if self.wraps { -entries } else { 0 };
        let values = ValueRange { lowest: lowest - origin.offset, highest: entries - 1 - origin.offset };
        Some(Remedy::Values(origin.input.to_string(), values))
    }

    fn for_bounds(&self, bounds: &Bounds, entries: &Size) -> Option<Remedy> {
        if self.is_inside(bounds, entries) {
            return Some(Remedy::Nothing);
        }
        if !bounds.are_reached || (bounds.lowest < 0 && !self.wraps) {
            return None;
        }
        if let (Some(axis), Some(entries), 0..) = (bounds.end.axis_name(), entries.number(), bounds.lowest) {
            return Some(Remedy::Longest(axis.to_owned(), entries));
        }
        Some(Remedy::Shortest(entries.axis_name()?.to_owned(), bounds.end.number()?.max(-bounds.lowest)))
    }

    fn by_columns(&self, call: &Call, indices: &Facts) -> Option<Remedy> {
        let axes = indexed_axes(call)?;
        if axes.len() == 1 {
            return self.along(indices, self.entries(call, axes.start as i64)?);
        }
        for (column, axis) in axes.enumerate() {
            let bounds = indices.columns.get(column).unwrap_or(&indices.bounds).as_ref()?;
            if !self.is_inside(bounds, self.entries(call, axis as i64)?) {
                return None;
            }
        }
        Some(Remedy::Nothing)
    }

    /// The error of a request that fails its check.
    pub(super) fn complaint(&self, call: &Call) -> String {
        let axis = match self.reads {
            Reads::Along(axis) => Some(axis),
            Reads::Positions | Reads::Run => Some(0),
            Reads::ByColumns => None,
        };
        let entries = axis.and_then(|axis| self.entries(call, axis)?.number());
        format!(
            "this request makes {} reach outside `{}`{}: it is too long for the model, or holds a value that the model \
             does not have",
            call.node.describe(),
            call.node.inputs[self.table],
            entries.map_or_else(String::new, |entries| format!(", which has {entries} entries")),
        )
    }
}
