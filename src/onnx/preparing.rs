//! What a file's pipeline declares, and what guards its runs, as far as the graph decides that.

use super::analysis::Scope;
use super::arrays::{Arrays, POSITIONS, TOKENS};
use super::file::ModelFile;
use super::guards::Guards;
use super::proto::Graph;
use super::{operators, packing};
use crate::pipeline::ArraySpec;

pub(super) const QUANTIZED: &str =
    "dynamic quantization takes its scale from all rows, so neighbours would change an answer";

/// Adds the checks to `graph`, and narrows the inputs' values.
fn guard(graph: &mut Graph, opset: i64, inputs: &mut [ArraySpec]) -> (Guards, Scope<'static>) {
    let mut scope = Scope::new(graph, opset, inputs, packing::row_axis(inputs));
    let guards = Guards::add_to(graph, &mut scope);
    for input in inputs {
        guards.narrow(input);
    }
    (guards, scope)
}

fn adopt(file: &mut ModelFile, graph: Graph, guards: &Guards) {
    if guards.check_count() > 0 {
        file.replace_graph(graph);
    }
}

/// For an ordinary file whose requests run alone.
pub(super) fn alone(file: &mut ModelFile, arrays: &mut Arrays) -> Guards {
    let mut graph = file.graph.clone();
    let (guards, _) = guard(&mut graph, file.opset(), &mut arrays.inputs);
    adopt(file, graph, &guards);
    guards
}

/// For an ordinary file whose requests are packed. If they cannot be, it changes nothing, and says why.
pub(super) fn in_packs(file: &mut ModelFile, arrays: &mut Arrays) -> Result<Guards, String> {
    if operators::is_dynamically_quantized(file) {
        return Err(QUANTIZED.into());
    }
    let mut inputs = packing::inputs_with_one_first_axis(arrays)?;
    let mut graph = file.graph.clone();
    let (mut guards, scope) = guard(&mut graph, file.opset(), &mut inputs);
    let outputs = packing::outputs(arrays, &scope, &inputs[0].shape[0])?;
    if let Some(obstacle) = guards.obstacle_to_packs.take() {
        return Err(obstacle);
    }
    adopt(file, graph, &guards);
    arrays.inputs = inputs;
    arrays.outputs = outputs;
    Ok(guards)
}

/// A packed file gets no checks, since its metadata bounds its inputs. A table that is shorter than that says lowers it.
pub(super) fn narrow_packed(file: &ModelFile, arrays: &mut Arrays) {
    arrays.inputs.push(ArraySpec::of::<i32>(POSITIONS, [TOKENS.into()]));
    guard(&mut file.graph.clone(), file.opset(), &mut arrays.inputs);
    let positions = arrays.inputs.pop().and_then(|positions| positions.values);
    if let (Some(positions), Some(limits)) = (positions, &mut arrays.token_limits) {
        limits.max = limits.max.min(usize::try_from(positions.highest + 1).unwrap_or(0));
    }
}
