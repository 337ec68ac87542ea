//! A pipeline's settings, once its builder has checked them and filled in the defaults.

use std::time::Duration;

/// The limit on a request's inputs, and on its outputs, where nothing else gives one.
pub(super) const DEFAULT_BYTES: usize = 1 << 20;

pub(super) struct Options {
    pub(super) lanes: usize,
    pub(super) max_input_bytes: usize,
    pub(super) max_output_bytes: usize,
    pub(super) graphs: bool,
    pub(super) max_graphs: usize,
    /// For all the lanes together.
    pub(super) max_graph_bytes: Option<usize>,
    pub(super) capture_on_demand: bool,
    pub(super) lane_timeout: Option<Duration>,
    pub(super) max_packed_requests: usize,
    pub(super) max_packed_rows: Option<usize>,
    pub(super) max_waiting: Option<usize>,
    pub(super) name: String,
    /// The limit on a side whose declared arrays have no bound.
    pub(super) unbounded_bytes: usize,
    /// Whether a pack may have spare rows.
    pub(super) rounds_up: bool,
    /// Whether the body reads the count of real rows on the device, so that a few sizes of pack are enough.
    pub(super) spare_rows_are_free: bool,
    /// Whether the body reads and writes the lane's pinned memory itself, so that nothing is copied or zeroed for it.
    pub(super) body_uses_host_memory: bool,
}
