//! One description of a network, of which each family of models is a setting. The CPU and the GPU both run it.

use super::tensor::Tensor;
use crate::error::Result;
use std::ops::Range;

/// What a network is given for each token. The kernels read the same bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(super) struct Token {
    pub(super) id: u32,
    /// Its row in the table of positions.
    pub(super) position: u16,
    /// Its token type, which tells the two texts of a pair apart.
    pub(super) kind: u8,
    /// 0 for a token that the pooling leaves out, as some models do with their prompt's, and otherwise 1.
    pub(super) is_pooled: u8,
}

/// `x * weight^T + bias`.
#[derive(Clone)]
pub(super) struct Linear {
    /// Its shape is `[outputs, inputs]`.
    pub(super) weight: Tensor,
    pub(super) bias: Option<Tensor>,
}

impl Linear {
    pub(super) fn outputs(&self) -> usize {
        self.weight.shape()[0]
    }

    pub(super) fn inputs(&self) -> usize {
        self.weight.shape()[1]
    }

    /// The weight and the bias of one that gives the outputs of all of these, side by side.
    pub(super) fn read_joined(linears: &[&Self]) -> Result<(Vec<f32>, Vec<f32>)> {
        let (mut weights, mut biases) = (Vec::new(), Vec::new());
        for linear in linears {
            weights.append(&mut linear.weight.read()?);
            match &linear.bias {
                Some(bias) => biases.append(&mut bias.read()?),
                None => biases.resize(biases.len() + linear.outputs(), 0.0),
            }
        }
        Ok((weights, biases))
    }
}

/// A layer norm, or an RMSNorm, which leaves the mean in.
#[derive(Clone)]
pub(super) struct Norm {
    pub(super) weight: Tensor,
    pub(super) bias: Option<Tensor>,
    pub(super) epsilon: f32,
    pub(super) subtracts_mean: bool,
}

impl Norm {
    /// It is zeros if there is none.
    pub(super) fn read_bias(&self) -> Result<Vec<f32>> {
        self.bias.as_ref().map_or_else(|| Ok(vec![0.0; self.weight.shape()[0]]), Tensor::read)
    }
}

/// The norms round a sublayer `f`, any of which may be absent: `x = sum(x + output(f(input(x))))`.
#[derive(Clone, Copy)]
pub(super) struct Norms<T> {
    pub(super) input: Option<T>,
    pub(super) output: Option<T>,
    pub(super) sum: Option<T>,
}

impl<T> Norms<T> {
    pub(super) fn try_map<U>(&self, mut change: impl FnMut(&T) -> Result<U>) -> Result<Norms<U>> {
        Ok(Norms {
            input: self.input.as_ref().map(&mut change).transpose()?,
            output: self.output.as_ref().map(&mut change).transpose()?,
            sum: self.sum.as_ref().map(&mut change).transpose()?,
        })
    }
}

/// The kernels know these by their numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Activation {
    Identity = 0,
    /// The exact form, with the error function.
    Gelu = 1,
    GeluTanh = 2,
    Relu = 3,
    Silu = 4,
    Tanh = 5,
    Sigmoid = 6,
}

/// How a text's tokens are numbered for the table of positions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Numbering {
    FromZero,
    /// RoBERTa's way: from `padding_id + 1`. A padding token is not counted, and its position is `padding_id`.
    AfterPadding {
        padding_id: u32,
    },
}

/// `projection(norm(words[id] * word_scale + positions[position] + kinds[kind]))`. Each table has a row for each index.
///
/// Only BERT's families have a table of positions or a projection. They have a norm, and a `word_scale` of 1.
#[derive(Clone)]
pub(super) struct Embeddings {
    pub(super) words: Tensor,
    pub(super) word_scale: f32,
    pub(super) positions: Option<Tensor>,
    pub(super) numbering: Numbering,
    pub(super) kinds: Option<Tensor>,
    pub(super) norm: Option<Norm>,
    /// ELECTRA's tables can be narrower than its layers.
    pub(super) projection: Option<Linear>,
}

impl Embeddings {
    /// The first token whose id or type is past the end of its table. The kernels must never be given one.
    pub(super) fn find_without_row(&self, tokens: &[Token]) -> Option<Token> {
        let ids = self.words.shape()[0];
        let kinds = self.kinds.as_ref().map_or(usize::MAX, |table| table.shape()[0]);
        tokens.iter().copied().find(|token| token.id as usize >= ids || usize::from(token.kind) >= kinds)
    }
}

/// How many keys a query sees on each side of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Window {
    pub(super) before: usize,
    pub(super) after: usize,
}

impl Window {
    /// No text has this many tokens.
    pub(super) const FAR: usize = 1 << 20;
    pub(super) const WHOLE: Self = Self { before: Self::FAR, after: Self::FAR };
    pub(super) const CAUSAL: Self = Self { before: Self::FAR, after: 0 };

    /// The keys that a query sees in a text of this length.
    pub(super) fn keys(self, query: usize, length: usize) -> Range<usize> {
        query.saturating_sub(self.before)..length.min(query + self.after + 1)
    }
}

/// Rotary positions. In each head of a query or a key, a value of the first half and its partner in the second are a
/// point, which is turned by the token's place in its text times that pair's frequency.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Rotation {
    pub(super) frequencies: Vec<f32>,
    /// The points are also multiplied by this.
    pub(super) magnitude: f32,
    pub(super) stretch: Option<Stretch>,
}

/// Dynamic scaling: a text that is longer than those of the training gets lower frequencies.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Stretch {
    pub(super) factor: f32,
    pub(super) trained_length: usize,
}

impl Rotation {
    /// The frequencies for a text of this length.
    pub(super) fn frequencies_for(&self, length: usize) -> Vec<f32> {
        let mut frequencies = self.frequencies.clone();
        if let Some(Stretch { factor, trained_length }) = self.stretch
            && length > trained_length
        {
            let stretch = factor * length as f32 / trained_length as f32 - (factor - 1.0);
            let last_pair = (frequencies.len() - 1).max(1);
            for (pair, frequency) in frequencies.iter_mut().enumerate() {
                *frequency /= stretch.powf(pair as f32 / last_pair as f32);
            }
        }
        frequencies
    }
}

/// Two sublayers, each with its residual and its `Norms`:
///
/// ```text
/// attention_output(attention(rotate(head_norm(query(x))), rotate(head_norm(key(x))), value(x)))
/// down(activation(up(x))), or with a gate, down(activation(gate(x)) * up(x))
/// ```
#[derive(Clone)]
pub(super) struct Layer {
    pub(super) query: Linear,
    pub(super) key: Linear,
    pub(super) value: Linear,
    /// The RMSNorms for each head of a query, and of a key. They have no bias, and only a layer that rotates has them.
    pub(super) head_norms: Option<[Norm; 2]>,
    /// A place among the network's rotations.
    pub(super) rotation: Option<usize>,
    pub(super) window: Window,
    pub(super) attention_output: Linear,
    pub(super) attention_norms: Norms<Norm>,
    pub(super) gate: Option<Linear>,
    pub(super) up: Linear,
    pub(super) down: Linear,
    pub(super) feed_forward_norms: Norms<Norm>,
}

/// What MPNet adds to every layer's attention scores, after their scaling, for the distance between two tokens.
#[derive(Clone)]
pub(super) struct DistanceBias {
    /// Any greater distance has the bias of this one.
    pub(super) reach: usize,
    /// For each head, `2 * reach + 1` values, of which a query and a key take the one at `reach + key - query`.
    pub(super) values: Vec<f32>,
}

/// How the rows of a text's tokens become one.
///
/// Some models leave a prompt out of the pooling, with the special tokens before it. Each way then takes only the other
/// tokens. If that leaves none, `Cls` gives the text's first row, and the rest give zeros.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Pooling {
    /// The row of the first token that is pooled.
    Cls = 0,
    /// The greatest value in each column.
    Max = 1,
    /// The mean.
    Mean = 2,
    /// The sum, divided by the square root of the count.
    MeanSqrtLen = 3,
    /// The mean, with each token weighted by its place in the whole text, from 1. Tokens left out keep their places.
    WeightedMean = 4,
    /// The row of the last token that is pooled.
    LastToken = 5,
}

/// One step after the pooling.
#[derive(Clone)]
pub(super) enum Step {
    Dense(Linear, Activation),
    /// It is never an RMSNorm.
    Norm(Norm),
    /// Scales a row to length 1: it is divided by its length, or by 1e-12 if that is more.
    Normalize,
}

/// Every tensor's shape has been checked against the others.
#[derive(Clone)]
pub(super) struct Network {
    pub(super) width: usize,
    pub(super) heads: usize,
    /// The heads of keys and of values. Each serves `heads / key_heads` neighbouring heads of queries.
    pub(super) key_heads: usize,
    /// What attention's scores are multiplied by.
    pub(super) score_scale: f32,
    pub(super) rotations: Vec<Rotation>,
    pub(super) activation: Activation,
    pub(super) embeddings: Embeddings,
    pub(super) distance_bias: Option<DistanceBias>,
    /// There is at least one, and all have the same shapes.
    pub(super) layers: Vec<Layer>,
    pub(super) final_norm: Option<Norm>,
    /// Their rows are joined, in this order. With none, each token keeps its own row.
    pub(super) pooling: Vec<Pooling>,
    pub(super) steps: Vec<Step>,
}

impl Network {
    pub(super) fn head_width(&self) -> usize {
        self.layers[0].query.outputs() / self.heads
    }

    /// Whether it is of one of BERT's families, whose layers have only a layer norm of each sum, and none of the other
    /// settings: no gate, rotation, window or shared heads. Any other network has the general layer.
    pub(super) fn has_bert_layers(&self) -> bool {
        self.embeddings.positions.is_some()
    }

    /// The width of the rows that the first of the steps is given.
    pub(super) fn pooled_width(&self) -> usize {
        self.width * self.pooling.len().max(1)
    }

    /// The widest rows that any of the steps takes or gives.
    pub(super) fn widest_step(&self) -> usize {
        let outputs = |step: &Step| if let Step::Dense(linear, _) = step { linear.outputs() } else { 0 };
        self.steps.iter().map(outputs).fold(self.pooled_width(), usize::max)
    }

    /// The width of the rows that come out.
    pub(super) fn output_width(&self) -> usize {
        let mut width = self.pooled_width();
        for step in &self.steps {
            if let Step::Dense(linear, _) = step {
                width = linear.outputs();
            }
        }
        width
    }
}

impl Numbering {
    /// Sets the position of each token of one text.
    pub(super) fn apply(self, text: &mut [Token]) {
        match self {
            Self::FromZero => {
                for (place, token) in text.iter_mut().enumerate() {
                    token.position = place as u16;
                }
            }
            Self::AfterPadding { padding_id } => {
                let mut last = padding_id as u16;
                for token in text {
                    if token.id == padding_id {
                        token.position = padding_id as u16;
                    } else {
                        last += 1;
                        token.position = last;
                    }
                }
            }
        }
    }
}
