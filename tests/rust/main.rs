//! The Rust suite. It runs on the simulator unless `CUSHARE_DRIVER` names a driver, and reads the truth from the
//! driver itself. Only the tests under `simulated` cannot run on a GPU.

#![expect(clippy::unit_arg, reason = "a one-line closure reads best as `Ok(step())`")]

#[path = "../../benches/rust/driver.rs"]
mod driver;
#[path = "../../benches/rust/served.rs"]
mod served;
#[path = "../../benches/rust/workload.rs"]
mod workload;

mod support;

mod capture;
mod compiling;
mod contexts;
mod declared;
mod encoder;
mod features;
mod graphs;
mod hosts;
mod instructions;
mod kernels;
mod lanes;
mod memory;
mod onnx;
mod pipeline;
mod process;
mod queueing;
mod simulated;
mod streams;
