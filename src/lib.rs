//! One CUDA context, shared by every thread, for serving requests of any size without padding.
//!
//! Every object works from any thread, and can be dropped on any thread. Each thread has a stream of its own, and
//! a buffer that moves between streams is ordered without manual events. Every call leaves the thread's current
//! context as it found it. [`Pipeline`] serves concurrent requests, with a cached CUDA graph for each shape.
//!
//! ```
//! use cushare::{Context, Pipeline};
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # if std::env::var_os("CUSHARE_DRIVER").is_none() { cushare::use_driver("sim")?; }
//! let context = Context::primary(0)?;
//! let add = context.load_file("tests/kernels/kernels.ptx")?.kernel("add")?;
//!
//! let pipeline = Pipeline::builder(&context).lanes(4).build(move |lane| {
//!     let count = lane.shape()[0];
//!     let (input, output) = (lane.input()?, lane.output()?);
//!     // SAFETY: `add` touches `count` ints of each buffer.
//!     unsafe { add.launch(count.div_ceil(128), 128, &cushare::args![&input, &output, 10, count as i32])? };
//!     Ok(())
//! })?;
//!
//! let mut result = [0; 3];
//! pipeline.run(&[1, 2, 3], &[3], &mut result)?;
//! assert_eq!(result, [11, 12, 13]);
//! # Ok(()) }
//! ```

#![warn(missing_docs)]

// Each layer uses only those before it.
mod error;

mod base;

mod driver;

mod context;

mod stream;

mod memory;

mod kernel;

mod pipeline;

#[cfg(feature = "onnx")]
mod onnx;

#[cfg(feature = "encoder")]
mod encoder;

mod diagnose;
mod simulator;

#[cfg(feature = "ffi")]
pub mod ffi;

pub use base::layout::{Element, ElementType, Layout};
pub use base::stats::Stats;
pub use context::{
    Context, ContextGuard, DeviceInfo, Health, HealthReport, current_context, device, devices, drain, health,
    preserve_context, require_context, stats,
};
#[cfg(feature = "onnx")]
pub use diagnose::diagnose_onnxruntime;
pub use diagnose::{Finding, diagnose};
#[cfg(feature = "onnx")]
pub use driver::libraries::onnxruntime::add_onnxruntime_folder;
pub use driver::{libraries::add_nvrtc_folder, simulator::simulator_path, use_driver};
#[cfg(feature = "encoder")]
pub use encoder::{
    Answers, Call, CallOptions, Encoder, EncoderOptions, Pooling, Precision, Ranked, SpelledToken, Task,
};
pub use error::{BodyError, CudaError, Result};
pub use kernel::{Arg, Dim3, Kernel, Module};
pub use memory::{Buffer, PinnedBuffer};
pub use pipeline::{
    ArraySpec, Axis, Batch, Histogram, Input, Lane, Lease, Output, Pipeline, PipelineBuilder, PipelineMetrics,
    PipelineStats, Request, Signature, ValueRange,
};
pub use simulator::{Simulator, SimulatorCounts};
pub use stream::{Event, Stream, StreamGuard};

#[cfg(feature = "uniffi")]
use ffi::scaffolding::UniFfiTag;

#[cfg(doctest)]
#[doc = include_str!("../docs/rust.md")]
mod guide {}

#[cfg(doctest)]
#[doc = include_str!("../tests/release/rust.md")]
mod guide_of_the_release {}
