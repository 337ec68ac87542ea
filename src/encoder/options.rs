//! What users can choose, for an encoder and for one call.

use super::network::Pooling;
use std::time::Duration;

/// What a model is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Task {
    /// A vector for each text.
    Embed,
    /// Scores for each pair of texts.
    Rerank,
    /// A score for each label, for each text.
    Classify,
    /// A logit for each label, for each token.
    ClassifyTokens,
}

/// The type of the weights and activations on the GPU. Sums and answers are always float32.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Precision {
    Float16,
    Bfloat16,
    Float32,
}

/// An encoder's options. What is not set comes from the model's folder, or is chosen for the GPU.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct EncoderOptions {
    /// The branch, tag or commit of a model on the Hub: `main` unless set.
    pub revision: Option<String>,
    /// Unless set, half precision where the GPU has it and the model's answers bear it.
    pub precision: Option<Precision>,
    /// Whether a text past the limit is cut. If not, it is an error.
    pub truncate: bool,
    /// What the model is for, where its folder does not say.
    pub task: Option<Task>,
    /// Replaces an embedding model's own pooling.
    pub pooling: Option<Pooling>,
    /// Whether vectors are scaled to length 1.
    pub normalize: Option<bool>,
    /// The most tokens that a text may have, within what the model's positions allow.
    pub max_tokens: Option<usize>,
    /// How many packs can be on the GPU at once.
    pub lanes: Option<usize>,
    /// The most texts in a pack.
    pub max_packed_requests: Option<usize>,
    /// The most tokens in a pack, which bounds a lane's memory. It is never less than `max_tokens`.
    pub max_packed_rows: Option<usize>,
    /// How many calls may wait for a lane. One more gets an error at once. There is no limit unless set.
    pub max_waiting: Option<usize>,
    /// How long a call waits for a lane before it gets an error: for ever unless set.
    pub lane_timeout: Option<Duration>,
    /// The devices that share its work, in place of a context. Each has a copy of the model in its primary context,
    /// and lanes and a queue of its own.
    pub devices: Vec<i32>,
}

/// The options of one call.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CallOptions {
    /// What to put before each text, in place of the model's default prompt.
    pub prompt: Option<String>,
    /// The same, as the name of one of the folder's prompts.
    pub prompt_name: Option<String>,
    /// Keeps only this many of a vector's first values, which are normalised again if the model normalises.
    pub dimensions: Option<usize>,
    /// Replaces the encoder's `truncate`.
    pub truncate: Option<bool>,
    /// Cuts the second text of each pair to this many tokens, before the pair is held to the limit.
    pub max_document_tokens: Option<usize>,
    /// Gives a classifier's or a reranker's logits, without its activation.
    pub raw: bool,
}

impl std::fmt::Display for Precision {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(match self {
            Self::Float16 => "float16",
            Self::Bfloat16 => "bfloat16",
            Self::Float32 => "float32",
        })
    }
}
