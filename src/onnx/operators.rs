//! What a file's operators say about serving it with graphs or in packs.

use super::analysis::RANDOM;
use super::file::ModelFile;

pub(super) const PACKED_ATTENTION: &str = "PackedMultiHeadAttention";
/// ONNX Runtime puts these round the nodes that it runs on the CPU.
const HOST_COPIES: &[&str] = &["MemcpyFromHost", "MemcpyToHost"];
const CONTROL_FLOW: &[&str] = &["If", "Loop", "Scan", "BeamSearch", "GreedySearch", "Sampling", "WhisperBeamSearch"];
const SHAPED_BY_DATA: &[&str] = &["Compress", "NonMaxSuppression", "NonZero", "Unique", "RemovePadding"];
/// These take their scale from all the rows at once.
const DYNAMIC_QUANTIZATION: &[&str] = &["DynamicQuantizeLinear", "DynamicQuantizeLSTM", "DynamicQuantizeMatMul"];

fn find<'a>(file: &'a ModelFile, operators: &[&str]) -> Option<&'a str> {
    let mut names = file.graph.all_nodes().into_iter().map(|node| node.operator.as_str());
    names.find(|name| operators.contains(name))
}

pub(super) fn is_dynamically_quantized(file: &ModelFile) -> bool {
    find(file, DYNAMIC_QUANTIZATION).is_some()
}

pub(super) fn has_packed_attention(file: &ModelFile) -> bool {
    find(file, &[PACKED_ATTENTION]).is_some()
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
