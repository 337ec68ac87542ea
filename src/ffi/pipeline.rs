//! The UDL's ways to make and use a pipeline, where those differ from Rust's.

use super::objects::{optional_size, size};
use super::{Body, Job, JobRequest};
use crate::base::closeness;
use crate::base::layout::ElementType;
use crate::error::{CudaError, Result};
pub use crate::pipeline::GraphSwitch;
use crate::{ArraySpec, Context, Lane, Lease, Pipeline, PipelineBuilder, Request, Signature};
use std::collections::HashMap;
use std::{sync::Arc, time::Duration};

#[derive(Clone, Debug)]
pub struct PipelineOptions {
    pub inputs: Vec<ArraySpec>,
    pub outputs: Vec<ArraySpec>,
    pub max_sizes: Option<HashMap<String, usize>>,
    pub min_sizes: Option<HashMap<String, usize>>,
    pub max_packed_requests: Option<i32>,
    pub max_packed_rows: Option<i64>,
    pub max_waiting: Option<i64>,
    pub lanes: Option<i32>,
    pub max_input_bytes: Option<i64>,
    pub max_output_bytes: Option<i64>,
    pub graphs: bool,
    pub max_graphs: i32,
    pub max_graph_bytes: Option<i64>,
    pub capture_on_demand: bool,
    pub lane_timeout_ms: Option<i64>,
    pub name: String,
}

impl PipelineOptions {
    fn into_builder(self, context: &Context) -> Result<PipelineBuilder<'_>> {
        let timeout = optional_size("lane_timeout_ms", self.lane_timeout_ms)?;
        let mut builder = Pipeline::builder(context)
            .inputs(self.inputs)
            .outputs(self.outputs)
            .max_packed_rows(optional_size("max_packed_rows", self.max_packed_rows)?)
            .max_waiting(optional_size("max_waiting", self.max_waiting)?)
            .graphs(self.graphs)
            .max_graphs(size("max_graphs", self.max_graphs)?)
            .max_graph_bytes(optional_size("max_graph_bytes", self.max_graph_bytes)?)
            .capture_on_demand(self.capture_on_demand)
            .lane_timeout(timeout.map(|milliseconds| Duration::from_millis(milliseconds as u64)))
            .name(&self.name);
        if let Some(lanes) = self.lanes {
            builder = builder.lanes(size("lanes", lanes)?);
        }
        if let Some(requests) = self.max_packed_requests {
            builder = builder.max_packed_requests(size("max_packed_requests", requests)?);
        }
        if let Some(limit) = optional_size("max_input_bytes", self.max_input_bytes)? {
            builder = builder.max_input_bytes(limit);
        }
        if let Some(limit) = optional_size("max_output_bytes", self.max_output_bytes)? {
            builder = builder.max_output_bytes(limit);
        }
        for (axis, size) in self.max_sizes.unwrap_or_default() {
            builder = builder.max_size(&axis, size);
        }
        for (axis, size) in self.min_sizes.unwrap_or_default() {
            builder = builder.min_size(&axis, size);
        }
        Ok(builder)
    }
}

pub fn build_with_body(builder: PipelineBuilder, body: Arc<dyn Body>) -> Result<Pipeline> {
    builder.build(move |lane| Ok(body.enqueue(lane.clone()).map_err(CudaError::from)?))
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
            max_packed_requests: Some(max_packed_requests),
            max_packed_rows: None,
            max_waiting: None,
            lanes: Some(lanes),
            max_input_bytes: Some(max_input_bytes),
            max_output_bytes: Some(max_output_bytes),
            graphs,
            max_graphs,
            max_graph_bytes: None,
            capture_on_demand,
            lane_timeout_ms,
            name,
        };
        Self::with_options(context, options, body)
    }

    fn with_options(context: &Context, options: PipelineOptions, body: Arc<dyn Body>) -> Result<Self>;

    fn from_onnx(context: &Context, path: &str, options: PipelineOptions) -> Result<Self>;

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
        build_with_body(options.into_builder(context)?, body)
    }

    fn from_onnx(context: &Context, path: &str, options: PipelineOptions) -> Result<Self> {
        options.into_builder(context)?.build_from_onnx(path)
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

/// A request with copies of its inputs, which its caller is then free to change.
pub fn snapshot(pipeline: &Pipeline, request: Request) -> Result<Request<'static>> {
    pipeline.snapshot(request)
}

/// The same, for the requests of one call.
pub fn snapshot_many(pipeline: &Pipeline, requests: Vec<Request>) -> Result<Vec<Request<'static>>> {
    pipeline.snapshot_many(requests)
}

/// From now on, a float32 result that holds NaN or infinity fails its request with this cause.
pub fn refuse_non_finite(pipeline: &Pipeline, cause: String) -> Result<()> {
    pipeline.refuse_non_finite(cause)
}

/// Says that a task of this thread's event loop holds the lease, so that it cannot end while this thread is blocked.
pub fn tie_to_event_loop(lease: &Lease) -> Result<()> {
    lease.tie_to_event_loop()
}

/// What a body that knows the library that it calls can say of the graph being captured.
pub trait GraphAdvice {
    /// The graph is captured again once this has been thrown.
    fn graph_switch(&self) -> GraphSwitch;

    fn refuse_graph(&self, reason: String);

    /// For a body that must not run a request twice, or that is known to keep to its stream.
    fn skip_replay_check(&self);

    /// Says that the body computes in this type, so that wider results show its rounding too.
    fn note_precision(&self, element: ElementType);

    /// Says what the library holds for all of this lane's graphs. If that is too much it says no, and counts nothing.
    fn report_graph_bytes(&self, nbytes: usize) -> bool;
}

impl GraphAdvice for Lane {
    fn graph_switch(&self) -> GraphSwitch {
        self.notes.lock().switch.get_or_insert_default().clone()
    }

    fn refuse_graph(&self, reason: String) {
        self.notes.lock().refusal.get_or_insert(reason);
    }

    fn skip_replay_check(&self) {
        self.notes.lock().skips_replay_check = true;
    }

    fn note_precision(&self, element: ElementType) {
        let mut notes = self.notes.lock();
        notes.inner_tolerance = notes.inner_tolerance.max(closeness::tolerance(element));
    }

    fn report_graph_bytes(&self, nbytes: usize) -> bool {
        let mut notes = self.notes.lock();
        let fits = nbytes <= notes.room_for_foreign_bytes;
        if fits {
            notes.foreign_bytes = Some(nbytes);
        } else {
            notes.refusal.get_or_insert("a lane's graphs would hold more than its share of max_graph_bytes".into());
        }
        fits
    }
}
