//! Whether the requests to an ordinary file can be packed along their first axis with no change to any answer.
//!
//! Names alone do not tell: a first axis may be time. Nor does a trial, whose made-up requests miss what real ones do.
//! So it is decided from the graph, by `analysis`. An error here is the reason for running each request alone.

use super::analysis::{Facts, RowNumber, Rows, Scope, Size};
use super::arrays::{Arrays, unnamed_axis};
use crate::pipeline::{ArraySpec, Axis};

/// The axis that every input starts with, and that none has elsewhere.
pub(super) fn row_axis(inputs: &[ArraySpec]) -> Option<&Axis> {
    let first = inputs.first()?.shape.first().filter(|axis| matches!(axis, Axis::Named { .. }))?;
    let only_starts_with_it = |spec: &ArraySpec| spec.shape.first() == Some(first) && !spec.shape[1..].contains(first);
    inputs.iter().all(only_starts_with_it).then_some(first)
}

/// Gives every input the same first axis, if each array starts with a free one and the inputs' names do not differ.
pub(super) fn inputs_with_one_first_axis(arrays: &Arrays) -> Result<Vec<ArraySpec>, String> {
    let Some(first_input) = arrays.inputs.first() else { return Err("it has no inputs".into()) };
    let mut named: Option<&Axis> = None;
    for (place, spec) in arrays.inputs.iter().chain(&arrays.outputs).enumerate() {
        let Some(first @ Axis::Named { .. }) = spec.shape.first() else {
            return Err(format!("`{}` does not start with a free axis", spec.name));
        };
        if *first == unnamed_axis(&spec.name, 0) {
            continue;
        }
        if *named.get_or_insert(first) != first && place < arrays.inputs.len() {
            return Err(format!("`{}` starts with another axis than the arrays before it", spec.name));
        }
    }
    let shared = named.unwrap_or(&first_input.shape[0]);
    let mut inputs = arrays.inputs.clone();
    for spec in &mut inputs {
        if spec.shape[1..].contains(shared) {
            return Err(format!("`{}` has the axis `{shared}` twice", spec.name));
        }
        spec.shape[0] = shared.clone();
    }
    Ok(inputs)
}

/// The output with the axes that the graph gives it. The model says the size of any other for each shape.
fn packed_output(spec: &ArraySpec, facts: &Facts, row_axis: &Axis) -> Result<ArraySpec, String> {
    let shape = match (&facts.rows, facts.shape.as_deref()) {
        (Rows::Mixed(reason), _) => return Err(reason.to_string()),
        (Rows::Apart(_, RowNumber::Absent), Some([first, others @ ..])) if *first == Size::rows() => others,
        (Rows::Apart(..), Some([first, ..])) if *first == Size::rows() => {
            return Err(format!("`{}` depends on a row's place in the pack", spec.name));
        }
        _ => return Err(format!("`{}` does not have one row of its own for each row of a request", spec.name)),
    };
    let mut axes = vec![row_axis.clone()];
    for size in shape {
        axes.push(match (size.number(), size.axis_name()) {
            (Some(size), _) => Axis::Fixed { size: size as usize },
            (_, Some(name)) => name.into(),
            _ => unnamed_axis(&spec.name, axes.len()),
        });
    }
    Ok(ArraySpec { shape: axes, ..spec.clone() })
}

/// The outputs to declare, if each keeps the rows apart. `scope` has the facts of the whole graph.
pub(super) fn outputs(arrays: &Arrays, scope: &Scope, row_axis: &Axis) -> Result<Vec<ArraySpec>, String> {
    arrays.outputs.iter().map(|spec| packed_output(spec, &scope.get(&spec.name), row_axis)).collect()
}
