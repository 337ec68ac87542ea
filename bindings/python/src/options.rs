//! The options that both of a pipeline's constructors take.

use cushare::ffi::PipelineOptions;
use pyo3::prelude::*;

use crate::convert::Given;

pub struct GivenOptions<'a, 'py> {
    pub lanes: Given<'a, 'py>,
    pub max_input_bytes: Given<'a, 'py>,
    pub max_output_bytes: Given<'a, 'py>,
    pub graphs: Given<'a, 'py>,
    pub max_graphs: Given<'a, 'py>,
    pub capture_on_demand: Given<'a, 'py>,
    pub lane_timeout_ms: Given<'a, 'py>,
    pub max_packed_requests: Given<'a, 'py>,
    pub name: Given<'a, 'py>,
    pub max_sizes: Given<'a, 'py>,
    pub min_sizes: Given<'a, 'py>,
    pub max_packed_rows: Given<'a, 'py>,
    pub max_waiting: Given<'a, 'py>,
    pub max_graph_bytes: Given<'a, 'py>,
}

impl GivenOptions<'_, '_> {
    pub fn read(self, call: &str) -> PyResult<PipelineOptions> {
        let place = |name: &str| format!("{call}: `{name}`");
        Ok(PipelineOptions {
            inputs: Vec::new(),
            outputs: Vec::new(),
            lanes: self.lanes.read_or(&place("lanes"), None)?,
            max_input_bytes: self.max_input_bytes.read_or(&place("max_input_bytes"), None)?,
            max_output_bytes: self.max_output_bytes.read_or(&place("max_output_bytes"), None)?,
            graphs: self.graphs.read_or(&place("graphs"), true)?,
            max_graphs: self.max_graphs.read_or(&place("max_graphs"), 256)?,
            capture_on_demand: self.capture_on_demand.read_or(&place("capture_on_demand"), true)?,
            lane_timeout_ms: self.lane_timeout_ms.read_or(&place("lane_timeout_ms"), None)?,
            max_packed_requests: self.max_packed_requests.read_or(&place("max_packed_requests"), None)?,
            name: self.name.read_or(&place("name"), "pipeline".to_owned())?,
            max_sizes: self.max_sizes.read_or(&place("max_sizes"), None)?,
            min_sizes: self.min_sizes.read_or(&place("min_sizes"), None)?,
            max_packed_rows: self.max_packed_rows.read_or(&place("max_packed_rows"), None)?,
            max_waiting: self.max_waiting.read_or(&place("max_waiting"), None)?,
            max_graph_bytes: self.max_graph_bytes.read_or(&place("max_graph_bytes"), None)?,
        })
    }
}
