//! What a file's operators say about its inputs, and about serving it with graphs or in packs.

use super::file::ModelFile;
use super::proto::{Graph, Node};
use crate::pipeline::ValueRange;

/// ONNX Runtime puts these round the nodes that it runs on the CPU.
const HOST_COPIES: &[&str] = &["MemcpyFromHost", "MemcpyToHost"];
const CONTROL_FLOW: &[&str] = &["If", "Loop", "Scan", "BeamSearch", "GreedySearch", "Sampling", "WhisperBeamSearch"];
const RANDOM: &[&str] =
    &["Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"];
const SHAPED_BY_DATA: &[&str] = &["Compress", "NonMaxSuppression", "NonZero", "Unique", "RemovePadding"];
/// These take their scale from all the rows at once.
const DYNAMIC_QUANTIZATION: &[&str] = &["DynamicQuantizeLinear", "DynamicQuantizeLSTM", "DynamicQuantizeMatMul"];
/// These pass every value of their first input on.
const KEEP_VALUES: &[&str] = &["Cast", "Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze"];

fn find_among<'a>(nodes: &'a [Node], operators: &[&str]) -> Option<&'a str> {
    nodes.iter().find_map(|node| {
        if operators.contains(&node.operator.as_str()) {
            return Some(node.operator.as_str());
        }
        let mut subgraphs = node.attributes.iter().filter_map(|attribute| attribute.graph.as_ref());
        subgraphs.find_map(|graph| find_among(&graph.nodes, operators))
    })
}

fn find<'a>(file: &'a ModelFile, operators: &[&str]) -> Option<&'a str> {
    let in_functions = || file.functions.iter().find_map(|function| find_among(&function.nodes, operators));
    find_among(&file.graph.nodes, operators).or_else(in_functions)
}

pub(super) fn is_dynamically_quantized(file: &ModelFile) -> bool {
    find(file, DYNAMIC_QUANTIZATION).is_some()
}

pub(super) fn has_packed_attention(file: &ModelFile) -> bool {
    find(file, &["PackedMultiHeadAttention"]).is_some()
}

/// For a file that ONNX Runtime has optimised for the GPU.
pub(super) fn has_cpu_nodes(optimized: &ModelFile) -> bool {
    find(optimized, HOST_COPIES).is_some()
}

/// Why a replay of such a file could give another answer than a run.
pub(super) fn obstacle_to_graphs(optimized: &ModelFile) -> Option<String> {
    if let Some(operator) = find(optimized, CONTROL_FLOW) {
        return Some(format!("its {operator} decides on the host what runs"));
    }
    if let Some(operator) = find(optimized, RANDOM) {
        return Some(format!("its {operator} is random"));
    }
    find(optimized, SHAPED_BY_DATA).map(|operator| format!("the size of its {operator} depends on the data"))
}

/// The values that an input may hold, if it indexes a table. On a GPU, any other would silently read zeros.
pub(super) fn valid_indices(graph: &Graph, input: &str) -> Option<ValueRange> {
    let mut aliases = vec![input];
    let mut shortest: Option<i64> = None;
    // ONNX keeps its nodes in topological order.
    for node in &graph.nodes {
        let reads = |place: usize| node.inputs.get(place).is_some_and(|name| aliases.contains(&name.as_str()));
        if node.operator == "Gather" && reads(1) {
            if let Some(rows) = table_rows(graph, node) {
                shortest = Some(shortest.map_or(rows, |known| known.min(rows)));
            }
        } else if KEEP_VALUES.contains(&node.operator.as_str()) && reads(0) && !casts_to_bool(node) {
            aliases.extend(node.outputs.first().map(String::as_str));
        }
    }
    // ONNX counts a negative index from the end.
    shortest.filter(|&rows| rows > 0).map(|rows| ValueRange { lowest: -rows, highest: rows - 1 })
}

fn integer_attribute(node: &Node, name: &str) -> Option<i64> {
    node.attributes.iter().find(|attribute| attribute.name == name).map(|attribute| attribute.integer)
}

fn casts_to_bool(node: &Node) -> bool {
    const BOOL: i64 = 9;
    integer_attribute(node, "to") == Some(BOOL)
}

fn table_rows(graph: &Graph, gather: &Node) -> Option<i64> {
    let table = graph.initializers.iter().find(|initializer| initializer.name == gather.inputs[0])?;
    let axis = usize::try_from(integer_attribute(gather, "axis").unwrap_or(0)).ok()?;
    table.shape.get(axis).copied()
}
