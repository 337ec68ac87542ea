//! One description of a network, of which each family of models is a setting. The CPU and the GPU both run it.

use super::tensor::Tensor;
use crate::error::Result;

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

/// A layer norm.
#[derive(Clone)]
pub(super) struct Norm {
    pub(super) weight: Tensor,
    pub(super) bias: Tensor,
    pub(super) epsilon: f32,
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

/// `projection(norm(words[id] + positions[position] + kinds[kind]))`. Each table has a row for each index.
#[derive(Clone)]
pub(super) struct Embeddings {
    pub(super) words: Tensor,
    pub(super) positions: Tensor,
    pub(super) numbering: Numbering,
    pub(super) kinds: Option<Tensor>,
    pub(super) norm: Norm,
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

/// ```text
/// x = attention_norm(x + attention_output(attention(query(x), key(x), value(x))))
/// x = output_norm(x + down(activation(up(x))))
/// ```
#[derive(Clone)]
pub(super) struct Layer {
    pub(super) query: Linear,
    pub(super) key: Linear,
    pub(super) value: Linear,
    pub(super) attention_output: Linear,
    pub(super) attention_norm: Norm,
    pub(super) up: Linear,
    pub(super) down: Linear,
    pub(super) output_norm: Norm,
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
    Norm(Norm),
    /// Scales a row to length 1: it is divided by its length, or by 1e-12 if that is more.
    Normalize,
}

/// Every tensor's shape has been checked against the others.
#[derive(Clone)]
pub(super) struct Network {
    pub(super) width: usize,
    pub(super) heads: usize,
    pub(super) activation: Activation,
    pub(super) embeddings: Embeddings,
    pub(super) distance_bias: Option<DistanceBias>,
    /// There is at least one, and all have the same shapes.
    pub(super) layers: Vec<Layer>,
    /// Their rows are joined, in this order. With none, each token keeps its own row.
    pub(super) pooling: Vec<Pooling>,
    pub(super) steps: Vec<Step>,
}

impl Network {
    pub(super) fn head_width(&self) -> usize {
        self.width / self.heads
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
