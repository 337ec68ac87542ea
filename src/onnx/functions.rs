//! Writes out a file's own functions where they are called, so that the rest of the SDK sees only operators.

use super::proto::{Function, Graph, Node, Value};
use std::collections::HashMap;

/// Calls may not recur, and a few that nest could otherwise ask for any amount of memory.
const MAX_DEPTH: usize = 64;
const MAX_NODES: usize = 1 << 20;

/// What the names in a function's body become in one call.
struct Call<'a> {
    caller: &'a Node,
    function: &'a Function,
    prefix: String,
    arguments: HashMap<&'a str, &'a str>,
}

impl<'a> Call<'a> {
    fn new(caller: &'a Node, function: &'a Function, number: usize) -> Self {
        let mut arguments = HashMap::from([("", "")]);
        for (place, parameter) in function.inputs.iter().enumerate() {
            arguments.insert(parameter, caller.input(place).unwrap_or(""));
        }
        Self { caller, function, prefix: format!("{}#{number}/", function.name), arguments }
    }

    fn rename(&self, name: &mut String) {
        *name = match self.arguments.get(name.as_str()) {
            Some(argument) => (*argument).to_owned(),
            None => format!("{}{name}", self.prefix),
        };
    }

    fn bind_node(&self, node: &mut Node) {
        node.name.clear();
        for name in node.inputs.iter_mut().chain(&mut node.outputs) {
            self.rename(name);
        }
        for mut attribute in std::mem::take(&mut node.attributes) {
            if let Some(wanted) = attribute.refers_to.as_deref().filter(|name| !name.is_empty()) {
                let default = self.function.defaults.iter().find(|default| default.name == wanted);
                let Some(given) = self.caller.attribute(wanted).or(default) else { continue };
                let name = attribute.name;
                attribute = given.clone();
                attribute.name = name;
            } else if let Some(graph) = &mut attribute.graph {
                self.bind_graph(graph);
            }
            node.attributes.push(attribute);
        }
    }

    fn bind_graph(&self, graph: &mut Graph) {
        for Value { name, .. } in graph.inputs.iter_mut().chain(&mut graph.outputs).chain(&mut graph.inner_values) {
            self.rename(name);
        }
        for weight in &mut graph.initializers {
            self.rename(&mut weight.name);
        }
        for node in &mut graph.nodes {
            self.bind_node(node);
        }
    }

    fn nodes(&self) -> Vec<Node> {
        let mut nodes = self.function.nodes.clone();
        for node in &mut nodes {
            self.bind_node(node);
        }
        for (inner, outer) in self.function.outputs.iter().zip(&self.caller.outputs) {
            if outer.is_empty() {
                continue;
            }
            let mut inner = inner.clone();
            self.rename(&mut inner);
            let (inputs, outputs) = (vec![inner], vec![outer.clone()]);
            nodes.push(Node { operator: "Identity".into(), inputs, outputs, ..Node::default() });
        }
        nodes
    }
}

struct Inliner<'a> {
    functions: &'a [Function],
    added_nodes: usize,
}

impl Inliner<'_> {
    fn expand(&mut self, nodes: Vec<Node>, depth: usize) -> Result<Vec<Node>, &'static str> {
        if depth > MAX_DEPTH || self.added_nodes > MAX_NODES {
            return Err("its functions call themselves, or make more than a million nodes");
        }
        let mut expanded = Vec::new();
        for mut node in nodes {
            let is_called = |function: &&Function| {
                function.name == node.operator && function.domain == node.domain && function.overload == node.overload
            };
            if let Some(function) = self.functions.iter().find(is_called) {
                self.added_nodes += function.nodes.len() + 1;
                let body = Call::new(&node, function, self.added_nodes).nodes();
                expanded.extend(self.expand(body, depth + 1)?);
                continue;
            }
            for graph in node.attributes.iter_mut().filter_map(|attribute| attribute.graph.as_mut()) {
                graph.nodes = self.expand(std::mem::take(&mut graph.nodes), depth + 1)?;
            }
            expanded.push(node);
        }
        Ok(expanded)
    }
}

/// The error says what is wrong with the functions.
pub(super) fn inline(graph: &mut Graph, functions: &[Function]) -> Result<(), &'static str> {
    graph.nodes = Inliner { functions, added_nodes: 0 }.expand(std::mem::take(&mut graph.nodes), 0)?;
    Ok(())
}
