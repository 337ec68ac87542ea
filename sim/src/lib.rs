//! A simulated CUDA driver: a library with the driver's own C interface, for machines with no GPU.
//!
//! It answers as an H100's driver did in tests/driver-facts/, and is stricter where that finds bugs. Streams run
//! later than the call, kernels really run, and misuse that a GPU would hide goes to a log of violations.
//!
//! - `model` is the driver and the GPU that it poses as, and `visible` says which devices a process sees.
//! - `ptx` compiles and runs kernels.
//! - `machine` is the state behind one lock, with the streams' threads and the race detector.
//! - `api` and `control` are the exported functions: the driver's, and the simulator's own.

mod api;
mod codes;
mod control;
mod machine;
mod model;
mod ptx;
mod visible;

/// Compiles PTX as loading a module does, and gives the reason if it is refused. The fuzz target calls it.
pub fn check_ptx(text: &[u8]) -> Result<(), String> {
    ptx::compile(text, 0).map(drop)
}
