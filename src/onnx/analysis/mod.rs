//! Works out what each value of a graph is like in every run, from the nodes alone.
//!
//! Two things rest on it: which indices need a check as the model runs, and whether requests may be packed. So a fact
//! is either certain or absent, and the shapes that a file declares for anything but its inputs are not believed.
//!
//! ```text
//! size, facts         what can be known of a value
//! shapes, layers      a result's shape
//! integers            the sizes in a list, and the bounds of indices
//! roles, rows         whether the rows of a pack stay apart
//! ```

mod families;
mod size;

mod facts;

mod integers;
mod layers;
mod shapes;

mod roles;

mod rows;

pub(super) use facts::{Bounds, Call, Facts, RowNumber, Rows, place_of};
pub(super) use families::RANDOM;
pub(super) use shapes::indexed_axes;
pub(super) use size::Size;

use super::proto::{Graph, Initializer, Node, element};
use super::tensor;
use crate::pipeline::{ArraySpec, Axis};
use facts::{Origin, RowAxis};
use std::collections::HashMap;
use std::rc::Rc;

/// The facts of one graph's values. A graph inside a node also sees those of the graph round it.
pub(super) struct Scope<'a> {
    outer: Option<&'a Scope<'a>>,
    /// The version of ONNX's own operators.
    pub(super) opset: i64,
    values: HashMap<String, Rc<Facts>>,
}

fn of_input(spec: &ArraySpec, row_axis: Option<&Axis>) -> Facts {
    let size = |axis: &Axis| match axis {
        _ if Some(axis) == row_axis => Size::rows(),
        Axis::Fixed { size } => (*size as i64).into(),
        Axis::Named { name } => Size::axis(name),
    };
    let mut facts = Facts::new(match row_axis {
        Some(_) => Rows::Apart(RowAxis { axis: 0, outer: 1.into() }, RowNumber::Absent),
        None => Rows::Mixed("requests are not packed".into()),
    });
    facts.element = Some(tensor::number_of(spec.element));
    facts.shape = Some(spec.shape.iter().map(size).collect());
    if !spec.element.is_float() && facts.element != Some(element::BOOL) {
        facts.origin = Some(Origin { input: spec.name.as_str().into(), offset: 0 });
    }
    facts
}

fn of_constant_node(node: &Node) -> Option<Facts> {
    let attribute = node.attributes.first()?;
    let list = |count: usize, element| Initializer { shape: vec![count as i64], element, ..Initializer::default() };
    let scalar = |element| Initializer { element, ..Initializer::default() };
    let (integers, floats) = (attribute.integers.clone(), attribute.floats.clone());
    let tensor = match attribute.name.as_str() {
        "value" => return attribute.tensor.as_ref().map(Facts::of_constant),
        "value_int" => Initializer { int64s: vec![attribute.integer?], ..scalar(element::INT64) },
        "value_ints" => Initializer { int64s: integers, ..list(attribute.integers.len(), element::INT64) },
        "value_float" => Initializer { float32s: vec![attribute.float?], ..scalar(element::FLOAT32) },
        "value_floats" => Initializer { float32s: floats, ..list(attribute.floats.len(), element::FLOAT32) },
        _ => return None,
    };
    Some(Facts::of_constant(&tensor))
}

/// What holds of a result of an If, whichever branch gives it.
fn either(one: &Facts, other: &Facts, mixed: &Rows) -> Facts {
    let mut facts = Facts::new(mixed.clone());
    facts.element = one.element;
    if let (Some(one), Some(other)) = (&one.shape, &other.shape)
        && one.len() == other.len()
    {
        let size =
            |(a, b): (&Size, &Size)| if a == b { a.clone() } else { Size::count("if", &[a, b, &Size::unknown()]) };
        facts.shape = Some(one.iter().zip(other).map(size).collect());
    }
    let lines_up = match one.row_axis() {
        Some(own) => facts.shape.as_ref().is_some_and(|shape| shape[own.axis].per_row().is_some()),
        None => one.rows != Rows::Counted,
    };
    if lines_up && one.rows == other.rows {
        facts.rows = one.rows.clone();
    }
    facts
}

impl<'a> Scope<'a> {
    /// For a file's own graph, before its first node. With a `row_axis`, every input starts with that.
    pub(super) fn new(graph: &Graph, opset: i64, inputs: &[ArraySpec], row_axis: Option<&Axis>) -> Self {
        let mut scope = Self { outer: None, opset, values: HashMap::new() };
        scope.add_weights(graph);
        for spec in inputs {
            scope.values.insert(spec.name.clone(), Rc::new(of_input(spec, row_axis)));
        }
        scope
    }

    /// For a graph inside the next node, before its own first.
    pub(super) fn inside(&'a self, graph: &Graph) -> Self {
        let mut scope = Self { outer: Some(self), opset: self.opset, values: HashMap::new() };
        scope.add_weights(graph);
        for input in &graph.inputs {
            scope.values.insert(input.name.clone(), unknown(&input.name));
        }
        scope
    }

    fn add_weights(&mut self, graph: &Graph) {
        for weight in &graph.initializers {
            self.values.insert(weight.name.clone(), Rc::new(Facts::of_constant(weight)));
        }
    }

    pub(super) fn get(&self, name: &str) -> Rc<Facts> {
        match (self.values.get(name), self.outer) {
            (Some(facts), _) => facts.clone(),
            (None, Some(outer)) => outer.get(name),
            (None, None) => unknown(name),
        }
    }

    pub(super) fn call<'n>(&self, node: &'n Node) -> Call<'n> {
        let inputs = (0..node.inputs.len()).map(|place| node.input(place).map(|name| self.get(name))).collect();
        Call { node, opset: self.opset, inputs }
    }

    /// Adds the results of the next node. ONNX puts a node after those that give its inputs.
    pub(super) fn add(&mut self, node: &Node) {
        let call = self.call(node);
        let results = match call.operator() {
            _ if node.subgraphs().next().is_some() => self.results_of_control_flow(&call),
            "Constant" => vec![of_constant_node(node).unwrap_or_else(|| Facts::new(Rows::Shared))],
            _ => (0..node.outputs.len()).map(|output| result(&call, output)).collect(),
        };
        self.values.extend(node.outputs.iter().cloned().zip(results.into_iter().map(Rc::new)));
    }

    fn results_of_branch(&self, node: &Node, name: &str) -> Option<Vec<Facts>> {
        let graph = node.attribute(name)?.graph.as_ref()?;
        let mut scope = self.inside(graph);
        for node in &graph.nodes {
            scope.add(node);
        }
        Some(graph.outputs.iter().map(|output| Facts::clone(&scope.get(&output.name))).collect())
    }

    fn results_of_control_flow(&self, call: &Call) -> Vec<Facts> {
        let node = call.node;
        let mixed = Rows::Mixed(format!("{} is not known to keep rows apart", node.describe()).into());
        let branches = (self.results_of_branch(node, "then_branch"), self.results_of_branch(node, "else_branch"));
        let ("If", Some(condition), (Some(yes), Some(no))) = (call.operator(), call.input(0), branches) else {
            return vec![Facts::new(mixed); node.outputs.len()];
        };
        let mut results = match call.item(0).and_then(Size::number) {
            Some(0) => no,
            Some(_) => yes,
            None => yes.iter().zip(&no).map(|(yes, no)| either(yes, no, &mixed)).collect(),
        };
        if condition.rows != Rows::Shared {
            for result in &mut results {
                result.rows = mixed.clone();
            }
        }
        results
    }
}

fn unknown(name: &str) -> Rc<Facts> {
    Rc::new(Facts::new(Rows::Mixed(format!("nothing is known of `{name}`").into())))
}

fn result(call: &Call, output: usize) -> Facts {
    let mut facts = Facts::new(Rows::Shared);
    facts.element = integers::element(call, output);
    facts.shape = shapes::of(call, output);
    if output == 0 {
        integers::describe(call, &mut facts);
    }
    if call.operator() == "Identity" {
        facts.floats = call.input(0).and_then(|input| input.floats.clone());
    }
    facts.rows = rows::of(call, &facts);
    if let Rows::Apart(_, RowNumber::Times(step) | RowNumber::Within(step)) = &facts.rows {
        facts.bounds = Some(Bounds { lowest: 0, end: Size::rows().times(step), are_reached: false });
    }
    facts
}
