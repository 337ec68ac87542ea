//! Keeps every index of a graph inside its table: by a limit on the request if one will do, or else by a check.
//!
//! A check usually replaces a bad index with 0, and marks it in an extra output, which `verdicts` turns into an error
//! for that request alone. The run goes on, so it can be captured and packed. Inside a branch or a loop there can be no
//! extra output, so the check there makes the run fail.

use super::analysis::{Call, Rows, Scope};
use super::check_nodes::CheckNodes;
use super::lookups::{self, Lookup, Reads, Remedy};
use super::proto::{Graph, Kind, Node, TensorKind, Value, element};
use crate::base::layout::Layout;
use crate::error::{CudaError, Result, bail};
use crate::pipeline::{ArraySpec, Axis, ValueRange};

/// A check that marks bad indices in an extra output.
pub(super) struct Mark {
    pub(super) output: String,
    pub(super) complaint: String,
    /// The axis of that output which has the rows of a pack. With none, it is the same for every request.
    pub(super) row_axis: Option<usize>,
}

/// The sizes of an axis for which a lookup stays inside its table.
struct SizeLimit {
    axis: String,
    allowed: std::ops::RangeInclusive<i64>,
    lookup: String,
}

#[derive(Default)]
pub(super) struct Guards {
    values: Vec<(String, ValueRange)>,
    size_limits: Vec<SizeLimit>,
    pub(super) marks: Vec<Mark>,
    /// The name of each node that fails for a bad index, and the error that it stands for.
    failing_nodes: Vec<(String, String)>,
    /// Why a bad index could not be traced to one request of a pack.
    pub(super) obstacle_to_packs: Option<String>,
}

impl Guards {
    /// Adds the checks that `graph` needs, and leaves the facts of all its values in `scope`.
    pub(super) fn add_to(graph: &mut Graph, scope: &mut Scope) -> Self {
        let mut guards = Self::default();
        guards.walk(graph, scope, false);
        for mark in &guards.marks {
            let kind = Kind { tensor: Some(TensorKind { element: element::BOOL, shape: None }), ..Kind::default() };
            graph.outputs.push(Value { name: mark.output.clone(), kind: Some(kind) });
        }
        guards
    }

    pub(super) fn check_count(&self) -> usize {
        self.marks.len() + self.failing_nodes.len()
    }

    /// A branch may not be taken, so what `is_nested` puts no limit on requests.
    fn walk(&mut self, graph: &mut Graph, scope: &mut Scope, is_nested: bool) {
        for original in std::mem::take(&mut graph.nodes) {
            let mut node = original.clone();
            for inner in node.attributes.iter_mut().filter_map(|attribute| attribute.graph.as_mut()) {
                self.walk(inner, &mut scope.inside(inner), true);
            }
            let call = scope.call(&original);
            for lookup in lookups::of(&call) {
                let mut limit = |axis, allowed| {
                    let lookup = format!("{} indexes `{}`", original.describe(), original.inputs[lookup.table]);
                    self.size_limits.push(SizeLimit { axis, allowed, lookup });
                };
                match lookup.remedy(&call) {
                    Remedy::Nothing => {}
                    Remedy::Values(input, values) if !is_nested => self.values.push((input, values)),
                    Remedy::Longest(axis, size) if !is_nested => limit(axis, 0..=size),
                    Remedy::Shortest(axis, size) if !is_nested => limit(axis, size..=i64::MAX),
                    _ => graph.nodes.extend(self.check(&call, &lookup, &mut node, scope.opset, is_nested)),
                }
            }
            scope.add(&original);
            graph.nodes.push(node);
        }
    }

    /// Gives the nodes of a check, and has `node` read the indices that come out of them.
    fn check(&mut self, call: &Call, lookup: &Lookup, node: &mut Node, opset: i64, is_nested: bool) -> Vec<Node> {
        let mut nodes = CheckNodes::new(self.check_count(), opset);
        let are_inside = nodes.compare(call, lookup);
        let complaint = lookup.complaint(call);
        // A run of entries can be too long for its table even if it starts at 0.
        let must_fail = is_nested || matches!(lookup.reads, Reads::Positions | Reads::Run);
        let (row_axis, is_traceable) = match call.input(lookup.indices).map(|indices| &indices.rows) {
            Some(Rows::Apart(rows, _)) => (Some(rows.axis), rows.outer.is(1)),
            rows => (None, rows == Some(&Rows::Shared)),
        };
        if must_fail || !is_traceable {
            self.obstacle_to_packs = Some(format!("the indices of {} cannot be checked row by row", node.describe()));
        }
        let factor = if must_fail {
            let name = format!("cushare.check.{}.fails", self.check_count());
            self.failing_nodes.push((name.clone(), complaint));
            nodes.fail_unless(&are_inside, &name)
        } else {
            self.marks.push(Mark { output: are_inside.clone(), complaint, row_axis });
            nodes.zero_unless(&are_inside)
        };
        node.inputs[lookup.indices] = nodes.scale(node, lookup, &factor);
        nodes.nodes
    }

    /// Leaves an input only the values that are inside every table that it indexes.
    pub(super) fn narrow(&self, spec: &mut ArraySpec) {
        for (_, inside) in self.values.iter().filter(|(input, _)| *input == spec.name) {
            let known = spec.values.unwrap_or(*inside);
            spec.values = Some(ValueRange {
                lowest: known.lowest.max(inside.lowest),
                highest: known.highest.min(inside.highest),
            });
        }
    }

    /// These limits are not among a pipeline's `max_sizes`, which would make each lane hold the largest request.
    pub(super) fn check_sizes(&self, specs: &[ArraySpec], layouts: &[Layout]) -> Result<()> {
        for (spec, layout) in specs.iter().zip(layouts) {
            for (axis, &size) in spec.shape.iter().zip(&layout.shape) {
                let Axis::Named { name } = axis else { continue };
                for SizeLimit { allowed, lookup, .. } in self.size_limits.iter().filter(|limit| limit.axis == *name) {
                    let (input, size, least, most) = (&spec.name, size as i64, *allowed.start(), *allowed.end());
                    if size > most {
                        bail!(
                            TooLarge,
                            "input `{input}` has {size} {name}, and the limit is {most}, since {lookup}: shorten it, \
                             or split it"
                        );
                    }
                    if size < least {
                        bail!(
                            InvalidArgument,
                            "input `{input}` has {size} {name}, and needs at least {least}, since {lookup}"
                        );
                    }
                }
            }
        }
        Ok(())
    }

    /// The error of a run that has failed. ONNX Runtime's own names the node.
    pub(super) fn explain(&self, error: CudaError) -> CudaError {
        let said = error.to_string();
        match self.failing_nodes.iter().find(|(name, _)| said.contains(name)) {
            Some((_, complaint)) => CudaError::InvalidArgument(complaint.clone()),
            None => error,
        }
    }
}
