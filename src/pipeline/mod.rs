//! Serving requests of any size from many threads: one queue, a few lanes, and a cached graph for each shape on each.
//!
//! ```text
//! serving     the public methods
//! call        checks a request, queues it and waits; `batch`, `lease` and `warm_up` are its other forms
//! waiting     a caller's futures, which cancel when they are dropped
//! scheduler   starts packs, delivers them, and gives lanes back to the `queue`
//! executor    gathers and scatters, in the plan that the `planner` chose
//! launch      replays a graph, or has the `lane` call the body and perhaps captures that
//! ```
//!
//! Each module uses only those declared before it.

mod capture_lock;
mod options;
mod queue;
mod request;
mod spec;
mod workers;

mod copier;
mod foreign_memory;
mod graph;
mod graph_cache;
mod holders;
mod metrics;
mod plan;

mod declaration;
mod view;

mod packing;
mod program;

mod finite;
mod lane;

mod replay_check;

mod launch;

mod planner;

mod executor;
mod job;

mod scheduler;

mod collection;
mod finish;
mod waiting;

mod call;
mod lease;

mod batch;
mod snapshot;

mod warm_up;

mod serving;

mod builder;
#[cfg(feature = "encoder")]
mod feed;

pub use batch::Batch;
#[cfg(any(feature = "encoder", feature = "onnx"))]
pub(crate) use builder::MadeBody;
#[cfg(feature = "onnx")]
pub(crate) use builder::ModelSettings;
pub use builder::PipelineBuilder;
#[cfg(feature = "onnx")]
pub(crate) use capture_lock::DirectRun;
#[cfg(feature = "ffi")]
pub use graph::GraphSwitch;
pub use lease::Lease;
pub use metrics::{Histogram, PipelineMetrics};
pub use plan::Signature;
pub use request::{Input, Output, Request};
pub use serving::{Pipeline, PipelineStats};
pub use spec::{ArraySpec, Axis, ValueRange};
pub use view::Lane;
#[cfg(feature = "encoder")]
pub(crate) use {feed::Feed, queue::Admission, waiting::Receipt};
