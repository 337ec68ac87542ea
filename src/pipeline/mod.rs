//! Serving requests of any size from many threads: one queue, a few lanes, and a cached graph for each shape on each.
//!
//! ```text
//! serving     the public methods
//! call        checks a request, queues it and waits; `batch`, `lease` and `warm_up` are its other forms
//! waiting     a caller's futures, which cancel when they are dropped
//! scheduler   starts packs, delivers them, and gives lanes back to the `queue`
//! executor    gathers and scatters, in the plan that the `planner` chose
//! lane        replays a graph, or calls the body
//! ```
//!
//! Each module uses only those declared before it.

mod options;
mod queue;
mod request;
mod spec;
mod workers;

mod copier;
mod graph;
mod graph_cache;
mod holders;
mod metrics;
mod plan;

mod declaration;
mod view;

mod lane;
mod packing;

mod planner;

mod executor;
mod job;

mod scheduler;

mod finish;
mod waiting;

mod call;
mod lease;

mod batch;

mod warm_up;

mod serving;

mod builder;

pub use batch::Batch;
pub use builder::PipelineBuilder;
pub use lease::Lease;
pub use metrics::{Histogram, PipelineMetrics};
pub use plan::Signature;
pub use request::{Input, Output, Request};
pub use serving::{Pipeline, PipelineStats};
pub use spec::{ArraySpec, Axis, ValueRange};
pub use view::Lane;
