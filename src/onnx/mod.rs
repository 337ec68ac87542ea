//! Pipelines from ONNX files, run by ONNX Runtime.
//!
//! ```text
//! loading     decides from the file what a pipeline declares, and whether it packs
//! cuda        the body on a GPU: a session for each lane, over one copy of the weights
//! cpu         the body on the simulator, where `attention` stands in for an operator that has no CPU kernel
//! arrays      a file's inputs and outputs; `operators` says what its nodes rule out, and `pack_check` tries a pack
//! session     safe wrappers, with `tensor`, over the C API in `library`
//! ```
//!
//! Each module uses only those declared before it.

mod library;
mod proto;

mod cuda_provider;
mod file;
mod operators;
mod tensor;

mod attention;

mod session;

mod arrays;

mod cpu;
mod cuda;

mod pack_check;

mod loading;

pub use library::add_onnxruntime_folder;
pub(crate) use loading::examine;
