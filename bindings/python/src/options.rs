//! The options that both of a pipeline's constructors take. Those that are left out keep the core's defaults.

use std::collections::HashMap;
use std::time::Duration;

use cushare::{ArraySpec, Context, Pipeline, PipelineBuilder};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::convert::read;
use crate::errors;

pub fn builder<'a>(call: &str, context: &'a Context, options: Option<&Bound<PyDict>>) -> PyResult<PipelineBuilder<'a>> {
    let mut builder = Pipeline::builder(context);
    for (name, value) in options.into_iter().flatten() {
        let name: String = name.extract()?;
        let place = format!("{call}: `{name}`");
        let specs = || read::<Option<Vec<ArraySpec>>>(&value, &place).map(Option::unwrap_or_default);
        let sizes = || read::<Option<HashMap<String, usize>>>(&value, &place).map(Option::unwrap_or_default);
        builder = match name.as_str() {
            "lanes" | "max_packed_requests" | "max_input_bytes" | "max_output_bytes" if value.is_none() => builder,
            "lanes" => builder.lanes(read(&value, place)?),
            "max_packed_requests" => builder.max_packed_requests(read(&value, place)?),
            "max_input_bytes" => builder.max_input_bytes(read(&value, place)?),
            "max_output_bytes" => builder.max_output_bytes(read(&value, place)?),
            "inputs" => builder.inputs(specs()?),
            "outputs" => builder.outputs(specs()?),
            "max_sizes" => sizes()?.iter().fold(builder, |builder, (axis, &size)| builder.max_size(axis, size)),
            "min_sizes" => sizes()?.iter().fold(builder, |builder, (axis, &size)| builder.min_size(axis, size)),
            "max_packed_rows" => builder.max_packed_rows(read(&value, place)?),
            "max_waiting" => builder.max_waiting(read(&value, place)?),
            "lane_timeout_ms" => builder.lane_timeout(read::<Option<_>>(&value, place)?.map(Duration::from_millis)),
            "graphs" => builder.graphs(read(&value, place)?),
            "max_graphs" => builder.max_graphs(read(&value, place)?),
            "max_graph_bytes" => builder.max_graph_bytes(read(&value, place)?),
            "capture_on_demand" => builder.capture_on_demand(read(&value, place)?),
            "name" => builder.name(&read::<String>(&value, place)?),
            _ => return Err(errors::invalid(value.py(), format!("{call} has no option `{name}`"))),
        };
    }
    Ok(builder)
}
