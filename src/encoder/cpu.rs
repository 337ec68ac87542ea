//! The network in float32 on the CPU: the reference for the kernels, and what runs with the simulator.
//!
//! It takes one text at a time. Every matrix is a slice of its rows, one after another.

use super::network::{Activation, DistanceBias, Layer, Linear, Network, Norm, Pooling, Step, Token};
use super::tensor::Tensor;
use crate::error::Result;
use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

/// Attention scores are held for this many queries at a time, so that memory follows a text's length, not its square.
const QUERIES_AT_ONCE: usize = 64;

pub(super) struct CpuNetwork {
    width: usize,
    heads: usize,
    output_width: usize,
    activation: Activation,
    words: Tensor,
    positions: Vec<f32>,
    kinds: Option<Vec<f32>>,
    embedding_norm: CpuNorm,
    projection: Option<CpuLinear>,
    distance_bias: Option<DistanceBias>,
    layers: Vec<CpuLayer>,
    pooling: Vec<Pooling>,
    steps: Vec<CpuStep>,
}

impl CpuNetwork {
    /// Reads every weight but the table of words, whose rows are read as texts need them.
    pub(super) fn load(network: &Network) -> Result<Self> {
        let embeddings = &network.embeddings;
        Ok(Self {
            width: network.width,
            heads: network.heads,
            output_width: network.output_width(),
            activation: network.activation,
            words: embeddings.words.for_reading_in_parts()?,
            positions: embeddings.positions.read()?,
            kinds: embeddings.kinds.as_ref().map(Tensor::read).transpose()?,
            embedding_norm: CpuNorm::load(&embeddings.norm)?,
            projection: embeddings.projection.as_ref().map(CpuLinear::load).transpose()?,
            distance_bias: network.distance_bias.clone(),
            layers: network.layers.iter().map(CpuLayer::load).collect::<Result<_>>()?,
            pooling: network.pooling.clone(),
            steps: network.steps.iter().map(CpuStep::load).collect::<Result<_>>()?,
        })
    }

    /// `offsets` has each text's start and then the total. `out` gets a row for each text, or with no pooling for each
    /// token.
    pub(super) fn run(&self, tokens: &[Token], offsets: &[i32], out: &mut [f32]) -> Result<()> {
        for (index, bounds) in offsets.windows(2).enumerate() {
            let (start, end) = (bounds[0] as usize, bounds[1] as usize);
            let rows = self.run_text(&tokens[start..end])?;
            let first_row = if self.pooling.is_empty() { start } else { index };
            out[first_row * self.output_width..][..rows.len()].copy_from_slice(&rows);
        }
        Ok(())
    }

    fn run_text(&self, text: &[Token]) -> Result<Vec<f32>> {
        let mut rows = self.embed(text)?;
        for layer in &self.layers {
            rows = self.run_layer(layer, &rows);
        }
        let mut width = self.width;
        if !self.pooling.is_empty() {
            rows = self.pooling.iter().flat_map(|&pooling| pool(pooling, text, &rows, width)).collect();
            width = rows.len();
        }
        for step in &self.steps {
            match step {
                CpuStep::Dense(linear, activation) => {
                    rows = linear.apply(&rows);
                    activate(*activation, &mut rows);
                    width = linear.outputs;
                }
                CpuStep::Norm(norm) => norm.apply(&mut rows),
                CpuStep::Normalize => rows.chunks_mut(width).for_each(normalize),
            }
        }
        Ok(rows)
    }

    fn embed(&self, text: &[Token]) -> Result<Vec<f32>> {
        let width = self.words.shape()[1];
        let mut rows = Vec::with_capacity(text.len() * width);
        for token in text {
            let id = token.id as usize;
            let mut row = self.words.read_rows(id..id + 1)?;
            if let Some(kinds) = &self.kinds {
                add(&mut row, &kinds[usize::from(token.kind) * width..][..width]);
            }
            add(&mut row, &self.positions[usize::from(token.position) * width..][..width]);
            rows.extend(row);
        }
        self.embedding_norm.apply(&mut rows);
        Ok(match &self.projection {
            Some(projection) => projection.apply(&rows),
            None => rows,
        })
    }

    fn run_layer(&self, layer: &CpuLayer, input: &[f32]) -> Vec<f32> {
        let mixed = self.attend(&layer.query.apply(input), &layer.key.apply(input), &layer.value.apply(input));
        let mut attended = layer.attention_output.apply(&mixed);
        add(&mut attended, input);
        layer.attention_norm.apply(&mut attended);

        let mut wide = layer.up.apply(&attended);
        activate(self.activation, &mut wide);
        let mut output = layer.down.apply(&wide);
        add(&mut output, &attended);
        layer.output_norm.apply(&mut output);
        output
    }

    fn attend(&self, queries: &[f32], keys: &[f32], values: &[f32]) -> Vec<f32> {
        let (width, head_width) = (self.width, self.width / self.heads);
        let length = queries.len() / width;
        let scale = 1.0 / (head_width as f32).sqrt();
        let mut mixed = vec![0.0; queries.len()];
        for head in 0..self.heads {
            let column = head * head_width;
            for first in (0..length).step_by(QUERIES_AT_ONCE) {
                let count = QUERIES_AT_ONCE.min(length - first);
                let queries = Matrix::of(&queries[first * width + column..], count, head_width, width);
                let keys = Matrix::of(&keys[column..], length, head_width, width);
                let mut scores = product(queries, keys.transposed());
                for (query, row) in (first..).zip(scores.chunks_mut(length)) {
                    for (key, score) in row.iter_mut().enumerate() {
                        *score = *score * scale + self.bias_between(head, query, key);
                    }
                    softmax(row);
                }
                let values = Matrix::of(&values[column..], length, head_width, width);
                let block = product(Matrix::of(&scores, count, length, length), values);
                for (query, row) in (first..).zip(block.chunks(head_width)) {
                    mixed[query * width + column..][..head_width].copy_from_slice(row);
                }
            }
        }
        mixed
    }

    fn bias_between(&self, head: usize, query: usize, key: usize) -> f32 {
        let Some(DistanceBias { reach, values }) = &self.distance_bias else { return 0.0 };
        let place = (reach + key).saturating_sub(query).min(2 * reach);
        values[head * (2 * reach + 1) + place]
    }
}

struct CpuLayer {
    query: CpuLinear,
    key: CpuLinear,
    value: CpuLinear,
    attention_output: CpuLinear,
    attention_norm: CpuNorm,
    up: CpuLinear,
    down: CpuLinear,
    output_norm: CpuNorm,
}

impl CpuLayer {
    fn load(layer: &Layer) -> Result<Self> {
        Ok(Self {
            query: CpuLinear::load(&layer.query)?,
            key: CpuLinear::load(&layer.key)?,
            value: CpuLinear::load(&layer.value)?,
            attention_output: CpuLinear::load(&layer.attention_output)?,
            attention_norm: CpuNorm::load(&layer.attention_norm)?,
            up: CpuLinear::load(&layer.up)?,
            down: CpuLinear::load(&layer.down)?,
            output_norm: CpuNorm::load(&layer.output_norm)?,
        })
    }
}

enum CpuStep {
    Dense(CpuLinear, Activation),
    Norm(CpuNorm),
    Normalize,
}

impl CpuStep {
    fn load(step: &Step) -> Result<Self> {
        Ok(match step {
            Step::Dense(linear, activation) => Self::Dense(CpuLinear::load(linear)?, *activation),
            Step::Norm(norm) => Self::Norm(CpuNorm::load(norm)?),
            Step::Normalize => Self::Normalize,
        })
    }
}

struct CpuLinear {
    inputs: usize,
    outputs: usize,
    weight: Vec<f32>,
    bias: Option<Vec<f32>>,
}

impl CpuLinear {
    fn load(linear: &Linear) -> Result<Self> {
        let bias = linear.bias.as_ref().map(Tensor::read).transpose()?;
        Ok(Self { inputs: linear.inputs(), outputs: linear.outputs(), weight: linear.weight.read()?, bias })
    }

    fn apply(&self, rows: &[f32]) -> Vec<f32> {
        let rows = Matrix::of(rows, rows.len() / self.inputs, self.inputs, self.inputs);
        let weight = Matrix::of(&self.weight, self.outputs, self.inputs, self.inputs);
        let mut output = product(rows, weight.transposed());
        if let Some(bias) = &self.bias {
            for row in output.chunks_mut(self.outputs) {
                add(row, bias);
            }
        }
        output
    }
}

struct CpuNorm {
    weight: Vec<f32>,
    bias: Vec<f32>,
    epsilon: f32,
}

impl CpuNorm {
    fn load(norm: &Norm) -> Result<Self> {
        Ok(Self { weight: norm.weight.read()?, bias: norm.bias.read()?, epsilon: norm.epsilon })
    }

    fn apply(&self, rows: &mut [f32]) {
        let width = self.weight.len();
        for row in rows.chunks_mut(width) {
            let mean = row.iter().sum::<f32>() / width as f32;
            let variance = row.iter().map(|value| (value - mean) * (value - mean)).sum::<f32>() / width as f32;
            let scale = 1.0 / (variance + self.epsilon).sqrt();
            for (column, value) in row.iter_mut().enumerate() {
                *value = (*value - mean) * scale * self.weight[column] + self.bias[column];
            }
        }
    }
}

/// A view of values as a matrix. All of its elements are within them.
#[derive(Clone, Copy)]
struct Matrix<'a> {
    values: &'a [f32],
    rows: usize,
    columns: usize,
    row_stride: usize,
    column_stride: usize,
}

impl<'a> Matrix<'a> {
    fn of(values: &'a [f32], rows: usize, columns: usize, row_stride: usize) -> Self {
        assert!(rows == 0 || (rows - 1) * row_stride + columns <= values.len());
        Self { values, rows, columns, row_stride, column_stride: 1 }
    }

    fn transposed(self) -> Self {
        let Self { values, rows, columns, row_stride, column_stride } = self;
        Self { values, rows: columns, columns: rows, row_stride: column_stride, column_stride: row_stride }
    }
}

fn product(left: Matrix, right: Matrix) -> Vec<f32> {
    assert_eq!(left.columns, right.rows);
    let mut output = vec![0.0; left.rows * right.columns];
    // SAFETY: each matrix lies within its values, their shapes agree, and the output has room for the whole product.
    unsafe {
        matrixmultiply::sgemm(
            left.rows,
            left.columns,
            right.columns,
            1.0,
            left.values.as_ptr(),
            left.row_stride as isize,
            left.column_stride as isize,
            right.values.as_ptr(),
            right.row_stride as isize,
            right.column_stride as isize,
            0.0,
            output.as_mut_ptr(),
            right.columns as isize,
            1,
        );
    }
    output
}

fn add(sums: &mut [f32], values: &[f32]) {
    for (sum, value) in sums.iter_mut().zip(values) {
        *sum += value;
    }
}

pub(super) fn activate(activation: Activation, values: &mut [f32]) {
    for value in values {
        let x = *value;
        *value = match activation {
            Activation::Identity => x,
            Activation::Gelu => 0.5 * x * (1.0 + libm::erff(x * FRAC_1_SQRT_2)),
            Activation::GeluTanh => {
                0.5 * x * (1.0 + (FRAC_2_SQRT_PI * FRAC_1_SQRT_2 * (x + 0.044715 * x * x * x)).tanh())
            }
            Activation::Relu => x.clamp(0.0, f32::INFINITY),
            Activation::Silu => x / (1.0 + (-x).exp()),
            Activation::Tanh => x.tanh(),
            Activation::Sigmoid => 1.0 / (1.0 + (-x).exp()),
        };
    }
}

pub(super) fn softmax(row: &mut [f32]) {
    let greatest = row.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    let mut sum = 0.0;
    for value in row.iter_mut() {
        *value = (*value - greatest).exp();
        sum += *value;
    }
    for value in row {
        *value /= sum;
    }
}

/// Scales a row to length 1. As in PyTorch, a row of zeros stays as it is.
pub(super) fn normalize(row: &mut [f32]) {
    let length = row.iter().map(|value| value * value).sum::<f32>().sqrt().max(1e-12);
    for value in row {
        *value /= length;
    }
}

fn pool(pooling: Pooling, text: &[Token], rows: &[f32], width: usize) -> Vec<f32> {
    let row = |place: usize| &rows[place * width..][..width];
    let places: Vec<usize> = (0..text.len()).filter(|&place| text[place].is_pooled != 0).collect();
    let (Some(&first), Some(&last)) = (places.first(), places.last()) else {
        return if pooling == Pooling::Cls && !text.is_empty() { row(0).to_vec() } else { vec![0.0; width] };
    };
    match pooling {
        Pooling::Cls => row(first).to_vec(),
        Pooling::LastToken => row(last).to_vec(),
        Pooling::Max => {
            let mut greatest = row(first).to_vec();
            for &place in &places {
                for (greatest, &value) in greatest.iter_mut().zip(row(place)) {
                    if value > *greatest || value.is_nan() {
                        *greatest = value;
                    }
                }
            }
            greatest
        }
        Pooling::Mean | Pooling::MeanSqrtLen | Pooling::WeightedMean => {
            let mut sums = vec![0.0; width];
            let mut total_weight = 0.0;
            for &place in &places {
                let weight = if pooling == Pooling::WeightedMean { (place + 1) as f32 } else { 1.0 };
                total_weight += weight;
                for (sum, value) in sums.iter_mut().zip(row(place)) {
                    *sum += weight * value;
                }
            }
            let divisor = if pooling == Pooling::MeanSqrtLen { total_weight.sqrt() } else { total_weight };
            sums.into_iter().map(|sum| sum / divisor).collect()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pooled(pooling: Pooling, is_pooled: [u8; 3]) -> f32 {
        let text = is_pooled.map(|is_pooled| Token { is_pooled, ..Token::default() });
        pool(pooling, &text, &[100.0, 9.0, 4.0], 1)[0]
    }

    #[test]
    fn tokens_that_are_left_out_of_the_pooling_keep_their_places() {
        assert_eq!(pooled(Pooling::Cls, [0, 1, 1]), 9.0);
        assert_eq!(pooled(Pooling::Max, [0, 1, 1]), 9.0);
        assert_eq!(pooled(Pooling::Mean, [0, 1, 1]), 6.5);
        assert_eq!(pooled(Pooling::WeightedMean, [0, 1, 1]), (2.0 * 9.0 + 3.0 * 4.0) / 5.0);
    }

    #[test]
    fn a_text_with_no_pooled_token_gives_finite_values() {
        assert_eq!(pooled(Pooling::Cls, [0; 3]), 100.0);
        for pooling in [Pooling::Max, Pooling::Mean, Pooling::MeanSqrtLen, Pooling::WeightedMean, Pooling::LastToken] {
            assert_eq!(pooled(pooling, [0; 3]), 0.0);
        }
    }
}
