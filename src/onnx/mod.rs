//! Pipelines from ONNX files, run by ONNX Runtime.
//!
//! ```text
//! loading     makes the pipeline, whose `body` runs the model
//! cuda        the model on a GPU: a session for each lane, over one copy of the weights
//! cpu         the model on the simulator, where `attention` stands in for an operator that has no CPU kernel
//! preparing   decides from the graph's `analysis` what a pipeline declares, and about `packing`
//! guards      keep the indices of `lookups` inside their tables, with `check_nodes` and `verdicts` if need be
//! arrays      a file's inputs and outputs; `operators` says what its nodes rule out
//! file        reads a file, with its `functions` and its `external_data`, and opens it
//! session     safe wrappers, with `tensor`, over `library` and the declarations in `c_api`
//! ```
//!
//! Each module uses only those declared before it.

mod c_api;

mod library;
mod proto;

mod cuda_provider;
mod external_data;
mod functions;
mod tensor;

mod analysis;
mod attention;

mod lookups;
mod session;

mod check_nodes;
mod file;

mod arrays;
mod guards;
mod operators;

mod attention_check;
mod packing;
mod verdicts;

mod cpu;
mod cuda;
mod preparing;

mod body;

mod loading;

pub(crate) use loading::examine;
