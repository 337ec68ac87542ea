//! The UDL's ways to make and use a pipeline, where those differ from Rust's.

use super::objects::size;
use super::{Body, Job, JobRequest};
use crate::error::{CudaError, Result};
use crate::{ArraySpec, Context, Lease, Pipeline, Signature};
use std::collections::HashMap;
use std::{sync::Arc, time::Duration};

#[derive(Clone, Debug)]
pub struct PipelineOptions {
    pub inputs: Vec<ArraySpec>,
    pub outputs: Vec<ArraySpec>,
    pub max_sizes: Option<HashMap<String, usize>>,
    pub min_sizes: Option<HashMap<String, usize>>,
    pub max_packed_requests: i32,
    pub max_packed_rows: Option<i64>,
    pub max_waiting: Option<i64>,
    pub lanes: i32,
    pub max_input_bytes: Option<i64>,
    pub max_output_bytes: Option<i64>,
    pub graphs: bool,
    pub max_graphs: i32,
    pub capture_on_demand: bool,
    pub lane_timeout_ms: Option<i64>,
    pub name: String,
}

fn optional_size(name: &str, value: Option<i64>) -> Result<Option<usize>> {
    value.map(|value| size(name, value)).transpose()
}

pub trait PipelineExt: Sized {
    #[expect(clippy::too_many_arguments, reason = "other languages name them, and give defaults")]
    fn new(
        context: &Context,
        body: Arc<dyn Body>,
        lanes: i32,
        max_input_bytes: i64,
        max_output_bytes: i64,
        graphs: bool,
        max_graphs: i32,
        capture_on_demand: bool,
        lane_timeout_ms: Option<i64>,
        max_packed_requests: i32,
        name: String,
    ) -> Result<Self> {
        let options = PipelineOptions {
            inputs: Vec::new(),
            outputs: Vec::new(),
            max_sizes: None,
            min_sizes: None,
            max_packed_requests,
            max_packed_rows: None,
            max_waiting: None,
            lanes,
            max_input_bytes: Some(max_input_bytes),
            max_output_bytes: Some(max_output_bytes),
            graphs,
            max_graphs,
            capture_on_demand,
            lane_timeout_ms,
            name,
        };
        Self::with_options(context, options, body)
    }

    fn with_options(context: &Context, options: PipelineOptions, body: Arc<dyn Body>) -> Result<Self>;

    fn job(self: Arc<Self>, data: &[u8], requests: Vec<JobRequest>) -> Result<Arc<Job>>;

    fn acquire(&self, signature: &Signature, keep_on_device: bool) -> Result<Arc<Lease>>;

    fn acquire_async(
        &self,
        signature: Signature,
        keep_on_device: bool,
    ) -> impl Future<Output = Result<Arc<Lease>>> + Send;
}

impl PipelineExt for Pipeline {
    fn with_options(context: &Context, options: PipelineOptions, body: Arc<dyn Body>) -> Result<Self> {
        let timeout = optional_size("lane_timeout_ms", options.lane_timeout_ms)?;
        let mut builder = Self::builder(context)
            .inputs(options.inputs)
            .outputs(options.outputs)
            .max_packed_requests(size("max_packed_requests", options.max_packed_requests)?)
            .max_packed_rows(optional_size("max_packed_rows", options.max_packed_rows)?)
            .max_waiting(optional_size("max_waiting", options.max_waiting)?)
            .lanes(size("lanes", options.lanes)?)
            .graphs(options.graphs)
            .max_graphs(size("max_graphs", options.max_graphs)?)
            .capture_on_demand(options.capture_on_demand)
            .lane_timeout(timeout.map(|milliseconds| Duration::from_millis(milliseconds as u64)))
            .name(&options.name);
        if let Some(limit) = optional_size("max_input_bytes", options.max_input_bytes)? {
            builder = builder.max_input_bytes(limit);
        }
        if let Some(limit) = optional_size("max_output_bytes", options.max_output_bytes)? {
            builder = builder.max_output_bytes(limit);
        }
        for (axis, size) in options.max_sizes.unwrap_or_default() {
            builder = builder.max_size(&axis, size);
        }
        for (axis, size) in options.min_sizes.unwrap_or_default() {
            builder = builder.min_size(&axis, size);
        }
        builder.build(move |lane| Ok(body.enqueue(lane.clone()).map_err(CudaError::from)?))
    }

    fn job(self: Arc<Self>, data: &[u8], requests: Vec<JobRequest>) -> Result<Arc<Job>> {
        Job::new(self, data, requests).map(Arc::new)
    }

    fn acquire(&self, signature: &Signature, keep_on_device: bool) -> Result<Arc<Lease>> {
        self.lease(signature.clone(), keep_on_device).map(Arc::new)
    }

    async fn acquire_async(&self, signature: Signature, keep_on_device: bool) -> Result<Arc<Lease>> {
        self.lease_async(signature, keep_on_device).await.map(Arc::new)
    }
}

/// Says that a task of this thread's event loop holds the lease, so that it cannot end while this thread is blocked.
pub fn tie_to_event_loop(lease: &Lease) -> Result<()> {
    lease.tie_to_event_loop()
}
