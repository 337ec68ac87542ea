//! Writes the nodes that check a lookup's indices as the model runs.
//!
//! They use only operators that have CUDA kernels, in every opset that ONNX Runtime loads, so that a file keeps its
//! graphs. That is why indices are compared as float64.

use super::analysis::{Call, Size, indexed_axes};
use super::lookups::{Lookup, Reads};
use super::proto::element::{FLOAT64, INT32, INT64};
use super::proto::{Attribute, Initializer, Node};

const INTEGER_ATTRIBUTE: i32 = 2;
const TENSOR_ATTRIBUTE: i32 = 4;
const FIRST_OPSET_WITH_RANGE: i64 = 11;

pub(super) struct CheckNodes {
    /// What the names of its values start with.
    prefix: String,
    opset: i64,
    pub(super) nodes: Vec<Node>,
}

fn integer_attribute(name: &str, value: i64) -> Attribute {
    Attribute { name: name.into(), integer: Some(value), kind: Some(INTEGER_ATTRIBUTE), ..Attribute::default() }
}

impl CheckNodes {
    /// No two checks of a file have the same number.
    pub(super) fn new(number: usize, opset: i64) -> Self {
        Self { prefix: format!("cushare.check.{number}."), opset, nodes: Vec::new() }
    }

    fn add_with(&mut self, operator: &str, inputs: &[&str], attributes: Vec<Attribute>) -> String {
        let name = format!("{}{}", self.prefix, self.nodes.len());
        let inputs = inputs.iter().map(|&input| input.into()).collect();
        let outputs = vec![name.clone()];
        self.nodes.push(Node { operator: operator.into(), inputs, outputs, attributes, ..Node::default() });
        name
    }

    fn add(&mut self, operator: &str, inputs: &[&str]) -> String {
        self.add_with(operator, inputs, Vec::new())
    }

    fn cast(&mut self, value: &str, element: i32) -> String {
        self.add_with("Cast", &[value], vec![integer_attribute("to", element.into())])
    }

    fn constant(&mut self, tensor: Initializer) -> String {
        let (tensor, kind) = (Some(tensor), Some(TENSOR_ATTRIBUTE));
        self.add_with("Constant", &[], vec![Attribute { name: "value".into(), tensor, kind, ..Attribute::default() }])
    }

    fn scalar(&mut self, value: i64) -> String {
        self.constant(Initializer { element: INT64, int64s: vec![value], ..Initializer::default() })
    }

    fn list(&mut self, values: &[i64]) -> String {
        let shape = vec![values.len() as i64];
        self.constant(Initializer { element: INT64, shape, int64s: values.into(), ..Initializer::default() })
    }

    fn reshape(&mut self, value: &str, shape: &[i64]) -> String {
        let shape = self.list(shape);
        self.add("Reshape", &[value, &shape])
    }

    /// A scalar, which ONNX Runtime keeps on the host.
    fn size_on_host(&mut self, value: &str, axis: i64) -> String {
        let (shape, axis) = (self.add("Shape", &[value]), self.scalar(axis));
        self.add("Gather", &[&shape, &axis])
    }

    /// A list of one size. A Range brings it to the GPU as a kernel's parameter, where a copy could not be replayed.
    fn entries(&mut self, call: &Call, lookup: &Lookup, axis: i64) -> String {
        if let Some(entries) = lookup.entries(call, axis).and_then(Size::number) {
            return self.list(&[entries]);
        }
        let entries = self.size_on_host(&call.node.inputs[lookup.table], axis);
        if self.opset < FIRST_OPSET_WITH_RANGE {
            return self.reshape(&entries, &[1]);
        }
        let one = self.scalar(1);
        let next = self.add("Add", &[&entries, &one]);
        self.add("Range", &[&entries, &next, &one])
    }

    /// The table's size for each column of the indices.
    fn entries_by_column(&mut self, call: &Call, lookup: &Lookup) -> String {
        if let Some(axes) = indexed_axes(call) {
            let sizes: Vec<_> = axes.map(|axis| self.entries(call, lookup, axis as i64)).collect();
            let sizes: Vec<_> = sizes.iter().map(String::as_str).collect();
            return self.add_with("Concat", &sizes, vec![integer_attribute("axis", 0)]);
        }
        let start = self.list(&[call.node.integer("batch_dims").unwrap_or(0)]);
        let columns = self.size_on_host(&call.node.inputs[lookup.indices], -1);
        let end = self.add("Add", &[&start, &columns]);
        let shape = self.add("Shape", &[&call.node.inputs[lookup.table]]);
        self.add("Slice", &[&shape, &start, &end])
    }

    /// The values that are checked, and the end that they must stay below.
    fn checked_and_end(&mut self, call: &Call, lookup: &Lookup) -> (String, String) {
        let indices = call.node.inputs[lookup.indices].clone();
        let (checked, tokens) = match lookup.reads {
            Reads::ByColumns => return (indices, self.entries_by_column(call, lookup)),
            Reads::Along(axis) => {
                let entries = self.entries(call, lookup, axis);
                return (indices, self.reshape(&entries, &[]));
            }
            Reads::Positions => (self.scalar(0), self.size_on_host(&indices, 1)),
            Reads::Run => (indices, self.size_on_host(&call.node.inputs[0], -2)),
        };
        let (entries, one) = (self.size_on_host(&call.node.inputs[lookup.table], 0), self.scalar(1));
        let spare = self.add("Sub", &[&entries, &tokens]);
        (checked, self.add("Add", &[&spare, &one]))
    }

    /// A bool for each index, which is true if that is inside the table.
    pub(super) fn compare(&mut self, call: &Call, lookup: &Lookup) -> String {
        let (checked, end) = self.checked_and_end(call, lookup);
        let (checked, end) = (self.cast(&checked, FLOAT64), self.cast(&end, FLOAT64));
        let mut before_start =
            self.constant(Initializer { element: FLOAT64, float64s: vec![-1.0], ..Default::default() });
        if lookup.wraps {
            before_start = self.add("Sub", &[&before_start, &end]);
        }
        let (above, below) = (self.add("Greater", &[&checked, &before_start]), self.add("Less", &[&checked, &end]));
        self.add("And", &[&above, &below])
    }

    /// A factor that is 1 for an index inside the table, and 0 for any other.
    pub(super) fn zero_unless(&mut self, are_inside: &str) -> String {
        self.cast(are_inside, INT64)
    }

    /// A factor that is 1. Unless all the indices are inside, a node of this name fails first, on any provider.
    ///
    /// It waits for the GPU, so it is for where `zero_unless` will not do.
    pub(super) fn fail_unless(&mut self, are_inside: &str, name: &str) -> String {
        let are_outside = self.add("Not", &[are_inside]);
        let flat = self.reshape(&are_outside, &[-1]);
        let places = self.add("NonZero", &[&flat]);
        let (found, one_more) = (self.add("Shape", &[&places]), self.list(&[0, 1]));
        let shape = self.add("Add", &[&found, &one_more]);
        let single = self.list(&[0]);
        let reshaped = self.add("Reshape", &[&single, &shape]);
        self.nodes.last_mut().expect("one has just been added").name = name.into();
        self.add("Size", &[&reshaped])
    }

    /// What a node reads in place of its indices.
    pub(super) fn scale(&mut self, node: &Node, lookup: &Lookup, factor: &str) -> String {
        let wide = self.cast(&node.inputs[lookup.indices], INT64);
        let scaled = self.add("Mul", &[&wide, factor]);
        match (node.operator.as_str(), lookup.indices) {
            ("EmbedLayerNormalization", _) | ("GroupQueryAttention", 5) => self.cast(&scaled, INT32),
            _ => scaled,
        }
    }
}
