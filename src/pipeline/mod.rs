//! Serving requests of any size from many threads: one queue, a few lanes, and a cached graph for each shape on each.
//!
//! Every request becomes a job, and takes the path in docs/architecture.md. Each module uses only those declared
//! before it.

mod metrics;
mod options;
mod queue;

mod request;

mod graph;

mod pack;

mod lane;

mod scheduler;

mod call;

mod serving;

mod builder;
#[cfg(feature = "encoder")]
mod feed;

#[cfg(any(feature = "encoder", feature = "onnx"))]
pub(crate) use builder::MadeBody;
#[cfg(feature = "onnx")]
pub(crate) use builder::ModelSettings;
pub use builder::PipelineBuilder;
pub use call::{Batch, Lease};
#[cfg(feature = "onnx")]
pub(crate) use graph::DirectRun;
#[cfg(feature = "ffi")]
pub use graph::GraphSwitch;
pub use lane::Lane;
pub use metrics::{Histogram, PipelineMetrics};
pub use pack::Signature;
pub use request::{ArraySpec, Axis, Input, Output, Request, ValueRange};
pub use serving::{Pipeline, PipelineStats};
#[cfg(feature = "encoder")]
pub(crate) use {
    feed::{Feed, Receipt},
    queue::Admission,
};
