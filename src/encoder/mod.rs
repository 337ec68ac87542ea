//! Text in, answers out.
#![allow(dead_code)]

mod cpu;
mod hub;
mod network;
mod options;
mod tensor;
mod text;

pub use network::Pooling;
pub use options::{CallOptions, EncoderOptions, Precision, Task};
