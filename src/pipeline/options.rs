//! A pipeline's options. These are the defaults in every language, and a test holds the UDL's to them.

use std::time::Duration;

/// The limit on a request's inputs, and on its outputs, where nothing else gives one.
const DEFAULT_BYTES: usize = 1 << 20;

pub(crate) struct Options {
    pub(crate) lanes: usize,
    pub(crate) max_input_bytes: usize,
    pub(crate) max_output_bytes: usize,
    pub(crate) graphs: bool,
    pub(crate) max_graphs: usize,
    /// For all the lanes together.
    pub(crate) max_graph_bytes: Option<usize>,
    pub(crate) capture_on_demand: bool,
    pub(crate) lane_timeout: Option<Duration>,
    pub(crate) max_packed_requests: usize,
    pub(crate) max_packed_rows: Option<usize>,
    pub(crate) max_waiting: Option<usize>,
    pub(crate) name: String,
    /// The limit on a side whose declared arrays have no bound.
    pub(crate) unbounded_bytes: usize,
    /// Whether a pack may have spare rows.
    pub(crate) rounds_up: bool,
    /// Whether the body reads the count of real rows on the device, so that a few sizes of pack are enough.
    pub(crate) spare_rows_are_free: bool,
    /// Whether the body reads and writes the lane's pinned memory itself, so that nothing is copied or zeroed for it.
    pub(crate) body_uses_host_memory: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            lanes: 8,
            max_input_bytes: DEFAULT_BYTES,
            max_output_bytes: DEFAULT_BYTES,
            graphs: true,
            max_graphs: 256,
            max_graph_bytes: None,
            capture_on_demand: true,
            lane_timeout: None,
            max_packed_requests: 0,
            max_packed_rows: None,
            max_waiting: None,
            name: "pipeline".into(),
            unbounded_bytes: DEFAULT_BYTES,
            rounds_up: true,
            spare_rows_are_free: false,
            body_uses_host_memory: false,
        }
    }
}
