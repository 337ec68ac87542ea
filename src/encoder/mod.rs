//! Text in, answers out. An encoder is an ordinary user of the layers below: its network is a pipeline's body.
//!
//! ```text
//! interface   the public methods
//! call        sends a call's `texts` to the `pool` and by the `feeder` to the queue, and collects its `answers`
//! treatment   what a call does before and after the network: prompts, limits, scores and dimensions
//! engine      a loaded model, in the pipeline that `backend` chose for it on each of its `devices`
//! cpu, gpu    the two ways of running a `network`
//! folder      a model's files, which `hub` finds, to its network and its tokenizer in `text`
//! ```
//!
//! Each module uses only those declared before it.

mod hub;
mod tensor;

mod network;

mod cpu;
mod options;
mod text;

mod folder;
mod gpu;

mod answers;
mod pool;
mod texts;

mod precision_check;

mod backend;
mod devices;

mod engine;

mod treatment;

mod feeder;

mod call;

mod interface;

pub use answers::{Answers, Ranked};
pub use call::Call;
#[cfg(feature = "ffi")]
pub(crate) use folder::any_family;
pub use interface::Encoder;
pub use network::Pooling;
pub use options::{CallOptions, EncoderOptions, Precision, Task};
pub use text::SpelledToken;
