//! Refuses a packed file if ONNX Runtime would run its attention on a kernel that gives wrong answers.
//!
//! The operator takes `token_offset`, a map from rows to a padded batch, which in a packed file is all zeros. The fused
//! kernels read only its shape, but the unfused one follows it. Which kernel runs depends on the GPU, the build, several
//! environment variables, the type, the heads and that shape. So a model of that one node is run with the same of each.

use super::arrays::TokenLimits;
use super::file::ModelFile;
use super::library::{Runtime, c_text};
use super::operators::PACKED_ATTENTION;
use super::proto::{Graph, Kind, Model, Node, Opset, TensorKind, Value, element};
use super::session::{Names, Session, SessionOptions};
use super::tensor::{self, HostTensor};
use crate::base::closeness;
use crate::base::exit::InLibrary;
use crate::base::layout::{ElementType, Layout};
use crate::error::{Result, bail};
use half::f16;
use prost::Message;

/// The second axis of a packed file's `token_offset` is at least this long.
const SHORTEST: usize = 2;
const SHORTEST_IN_FLOAT32: usize = 256;
const IR_VERSION: i64 = 8;
const INPUTS: [&str; 3] = ["rows", "token_offset", "offsets"];
const OUTPUT: &str = "attended";

/// What an attention node's choice of kernel depends on.
#[derive(PartialEq)]
struct Heads {
    count: i64,
    width: usize,
    element: ElementType,
}

/// From the weights of the product that gives its keys.
fn heads_of(graph: &Graph, attention: &Node) -> Option<Heads> {
    let keys = attention.input(1)?;
    let product = graph.nodes.iter().find(|node| node.operator == "MatMul" && node.outputs == [keys])?;
    let weights = graph.initializers.iter().find(|weights| Some(weights.name.as_str()) == product.input(1))?;
    let width = (*weights.shape.last()?).try_into().ok()?;
    Some(Heads { count: attention.integer("num_heads")?, width, element: tensor::element_of(weights.element)? })
}

fn lone_node_model(attention: &Node, heads: &Heads) -> Vec<u8> {
    let value = |name: &str, element| {
        let kind = Kind { tensor: Some(TensorKind { element, shape: None }), ..Kind::default() };
        Value { name: name.into(), kind: Some(kind) }
    };
    let [rows, token_offset, offsets] = INPUTS;
    let float = tensor::number_of(heads.element);
    let inputs = [rows, rows, rows, "", token_offset, offsets].map(String::from).into();
    let graph = Graph {
        name: "attention".into(),
        nodes: vec![Node { inputs, outputs: vec![OUTPUT.into()], ..attention.clone() }],
        inputs: vec![value(rows, float), value(token_offset, element::INT32), value(offsets, element::INT32)],
        outputs: vec![value(OUTPUT, float)],
        ..Graph::default()
    };
    let opsets =
        vec![Opset { domain: String::new(), version: 18 }, Opset { domain: attention.domain.clone(), version: 1 }];
    Model { ir_version: Some(IR_VERSION), graph: Some(graph), opsets, ..Model::default() }.encode_to_vec()
}

/// Runs two requests of one row each. A lone row attends only to itself, so each must come back as it was.
fn keeps_requests_apart(session: &Session, heads: &Heads, length: usize) -> Result<bool> {
    let rows = HostTensor::new(&Layout { element: heads.element, shape: vec![2, heads.width] }, |bytes| {
        for (place, bytes) in bytes.chunks_mut(heads.element.size()).enumerate() {
            let value: f32 = if place < heads.width { 0.25 } else { -0.5 };
            match heads.element {
                ElementType::Float16 => bytes.copy_from_slice(&f16::from_f32(value).to_ne_bytes()),
                _ => bytes.copy_from_slice(&value.to_ne_bytes()),
            }
        }
        Ok(())
    })?;
    let token_offset = HostTensor::new(&Layout::of::<i32>(&[2, length]), |_zeros| Ok(()))?;
    let offsets = HostTensor::new(&Layout::of::<i32>(&[3]), |bytes| {
        bytes.copy_from_slice(bytemuck::cast_slice(&[0i32, 1, 2]));
        Ok(())
    })?;
    let names =
        Names { inputs: INPUTS.into_iter().map(c_text).collect::<Result<_>>()?, outputs: vec![c_text(OUTPUT)?] };
    let inputs = [rows, token_offset, offsets];
    let results = session.run_on_host(&names, &inputs)?;
    // The fused kernels round, and the wrong one is off by half of the largest value at least.
    Ok(closeness::difference(heads.element, inputs[0].bytes(), results[0].bytes()) < 0.05)
}

/// `options` are like those of the sessions that will serve the file.
pub(super) fn run(runtime: &Runtime, file: &ModelFile, limits: TokenLimits, options: &SessionOptions) -> Result<()> {
    let _inside = InLibrary::enter()?;
    let path = &file.path;
    let mut checked = Vec::new();
    for attention in file.graph.all_nodes().into_iter().filter(|node| node.operator == PACKED_ATTENTION) {
        let is_float = |heads: &Heads| matches!(heads.element, ElementType::Float16 | ElementType::Float32);
        let Some(heads) = heads_of(&file.graph, attention).filter(is_float) else {
            bail!(
                InvalidArgument,
                "{path} is packed, but the keys of {} are not a product with weights, so its kernel cannot be checked",
                attention.describe()
            );
        };
        if checked.contains(&heads) {
            continue;
        }
        let model = lone_node_model(attention, &heads);
        let session = Session::open_bytes(runtime, &model, options).map_err(|failure| file.load_failure(failure))?;
        let shortest = if heads.element == ElementType::Float32 { SHORTEST_IN_FLOAT32 } else { SHORTEST };
        for length in [shortest, limits.max.saturating_add(1).max(shortest)] {
            if !keeps_requests_apart(&session, &heads, length)? {
                bail!(
                    InvalidArgument,
                    "{path} needs one of ONNX Runtime's fused attention kernels, and it has none here for {} heads of \
                     {} in {}: unset ORT_DISABLE_MEMORY_EFFICIENT_ATTENTION, ORT_DISABLE_FLASH_ATTENTION and \
                     ORT_MIN_SEQ_LEN_EFFICIENT_ATTENTION_FP32, or serve an ordinary export",
                    heads.count,
                    heads.width as i64 / heads.count.max(1),
                    heads.element
                );
            }
        }
        checked.push(heads);
    }
    Ok(())
}
