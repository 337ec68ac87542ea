//! The network in float32 on the CPU: the reference for the kernels, and what runs with the simulator.
//!
//! It takes one text at a time. Every matrix is a slice of its rows, one after another.

use super::network::{
    Activation, DistanceBias, Layer, Linear, Network, Norm, Norms, Pooling, Rotation, Step, Token, Window,
};
use super::tensor::Tensor;
use crate::error::Result;
use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};
use std::ops::Range;

/// Attention scores are held for this many queries at a time, so that memory follows a text's length, not its square.
const QUERIES_AT_ONCE: usize = 64;

pub(super) struct CpuNetwork {
    width: usize,
    heads: usize,
    key_heads: usize,
    head_width: usize,
    score_scale: f32,
    rotations: Vec<Rotation>,
    output_width: usize,
    activation: Activation,
    words: Tensor,
    word_scale: f32,
    positions: Option<Vec<f32>>,
    kinds: Option<Vec<f32>>,
    embedding_norm: Option<CpuNorm>,
    projection: Option<CpuLinear>,
    distance_bias: Option<DistanceBias>,
    layers: Vec<CpuLayer>,
    final_norm: Option<CpuNorm>,
    pooling: Vec<Pooling>,
    steps: Vec<CpuStep>,
}

impl CpuNetwork {
    /// Reads every weight but the table of words, whose rows are read as texts need them.
    pub(super) fn load(network: &Network) -> Result<Self> {
        let layers = network.layers.iter().map(CpuLayer::load).collect::<Result<_>>()?;
        Ok(Self { layers, ..Self::load_without_layers(network)? })
    }

    fn load_without_layers(network: &Network) -> Result<Self> {
        let embeddings = &network.embeddings;
        Ok(Self {
            width: network.width,
            heads: network.heads,
            key_heads: network.key_heads,
            head_width: network.head_width(),
            score_scale: network.score_scale,
            rotations: network.rotations.clone(),
            output_width: network.output_width(),
            activation: network.activation,
            words: embeddings.words.for_reading_in_parts()?,
            word_scale: embeddings.word_scale,
            positions: embeddings.positions.as_ref().map(Tensor::read).transpose()?,
            kinds: embeddings.kinds.as_ref().map(Tensor::read).transpose()?,
            embedding_norm: embeddings.norm.as_ref().map(CpuNorm::load).transpose()?,
            projection: embeddings.projection.as_ref().map(CpuLinear::load).transpose()?,
            distance_bias: network.distance_bias.clone(),
            layers: Vec::new(),
            final_norm: network.final_norm.as_ref().map(CpuNorm::load).transpose()?,
            pooling: network.pooling.clone(),
            steps: network.steps.iter().map(CpuStep::load).collect::<Result<_>>()?,
        })
    }

    /// The rows of a few texts. It holds one layer at a time, since a large model in float32 may not fit the host.
    pub(super) fn run_once(network: &Network, texts: &[Vec<Token>]) -> Result<Vec<Vec<f32>>> {
        let cpu = Self::load_without_layers(network)?;
        let mut all_rows = texts.iter().map(|text| cpu.embed(text)).collect::<Result<Vec<_>>>()?;
        for layer in &network.layers {
            let layer = CpuLayer::load(layer)?;
            for rows in &mut all_rows {
                cpu.run_layer(&layer, rows);
            }
        }
        Ok(texts.iter().zip(all_rows).map(|(text, rows)| cpu.finish(text, rows)).collect())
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
            self.run_layer(layer, &mut rows);
        }
        Ok(self.finish(text, rows))
    }

    /// All that follows the last layer.
    fn finish(&self, text: &[Token], mut rows: Vec<f32>) -> Vec<f32> {
        apply_any(&self.final_norm, &mut rows);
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
        rows
    }

    fn embed(&self, text: &[Token]) -> Result<Vec<f32>> {
        let width = self.words.shape()[1];
        let mut rows = Vec::with_capacity(text.len() * width);
        for token in text {
            let id = token.id as usize;
            let mut row = self.words.read_rows(id..id + 1)?;
            for value in &mut row {
                *value *= self.word_scale;
            }
            if let Some(kinds) = &self.kinds {
                add(&mut row, &kinds[usize::from(token.kind) * width..][..width]);
            }
            if let Some(positions) = &self.positions {
                add(&mut row, &positions[usize::from(token.position) * width..][..width]);
            }
            rows.extend(row);
        }
        apply_any(&self.embedding_norm, &mut rows);
        Ok(match &self.projection {
            Some(projection) => projection.apply(&rows),
            None => rows,
        })
    }

    fn run_layer(&self, layer: &CpuLayer, rows: &mut [f32]) {
        add_sublayer(rows, &layer.attention_norms, |input| {
            let (mut queries, mut keys) = (layer.query.apply(input), layer.key.apply(input));
            if let Some([query_norm, key_norm]) = &layer.head_norms {
                query_norm.apply(&mut queries);
                key_norm.apply(&mut keys);
            }
            if let Some(rotation) = layer.rotation {
                rotate(&self.rotations[rotation], &mut queries, layer.query.outputs);
                rotate(&self.rotations[rotation], &mut keys, layer.key.outputs);
            }
            layer.attention_output.apply(&self.attend(layer.window, &queries, &keys, &layer.value.apply(input)))
        });
        add_sublayer(rows, &layer.feed_forward_norms, |input| {
            let mut wide = layer.gate.as_ref().unwrap_or(&layer.up).apply(input);
            activate(self.activation, &mut wide);
            if layer.gate.is_some() {
                for (gate, value) in wide.iter_mut().zip(layer.up.apply(input)) {
                    *gate *= value;
                }
            }
            layer.down.apply(&wide)
        });
    }

    fn attend(&self, window: Window, queries: &[f32], keys: &[f32], values: &[f32]) -> Vec<f32> {
        let head_width = self.head_width;
        let (width, key_width) = (self.heads * head_width, self.key_heads * head_width);
        let length = queries.len() / width;
        let mut mixed = vec![0.0; queries.len()];
        for head in 0..self.heads {
            let (column, key_column) = (head * head_width, head / (self.heads / self.key_heads) * head_width);
            for first in (0..length).step_by(QUERIES_AT_ONCE) {
                let count = QUERIES_AT_ONCE.min(length - first);
                let seen = window.keys(first, length).start..window.keys(first + count - 1, length).end;
                let part_seen =
                    |rows| Matrix::of(rows, length, key_width, key_width).part(seen.clone(), key_column, head_width);
                let queries = Matrix::of(queries, length, width, width).part(first..first + count, column, head_width);
                let mut scores = product(queries, part_seen(keys).transposed());
                for (query, row) in (first..).zip(scores.chunks_mut(seen.len())) {
                    let own_keys = window.keys(query, length);
                    for (key, score) in seen.clone().zip(row.iter_mut()) {
                        *score = if own_keys.contains(&key) {
                            *score * self.score_scale + self.bias_between(head, query, key)
                        } else {
                            f32::NEG_INFINITY
                        };
                    }
                    softmax(row);
                }
                let block = product(Matrix::of(&scores, count, seen.len(), seen.len()), part_seen(values));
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

fn add_sublayer(rows: &mut [f32], norms: &Norms<CpuNorm>, sublayer: impl FnOnce(&[f32]) -> Vec<f32>) {
    let mut input = rows.to_vec();
    apply_any(&norms.input, &mut input);
    let mut output = sublayer(&input);
    apply_any(&norms.output, &mut output);
    add(rows, &output);
    apply_any(&norms.sum, rows);
}

fn apply_any(norm: &Option<CpuNorm>, rows: &mut [f32]) {
    if let Some(norm) = norm {
        norm.apply(rows);
    }
}

/// Rotates each head in the rows of one text.
fn rotate(rotation: &Rotation, rows: &mut [f32], width: usize) {
    let frequencies = rotation.frequencies_for(rows.len() / width);
    let pairs = frequencies.len();
    for (place, row) in rows.chunks_mut(width).enumerate() {
        for (pair, frequency) in frequencies.iter().enumerate() {
            let (sine, cosine) = (place as f32 * frequency).sin_cos();
            for head in row.chunks_mut(2 * pairs) {
                let (x, y) = (head[pair] * rotation.magnitude, head[pairs + pair] * rotation.magnitude);
                head[pair] = x * cosine - y * sine;
                head[pairs + pair] = y * cosine + x * sine;
            }
        }
    }
}

struct CpuLayer {
    query: CpuLinear,
    key: CpuLinear,
    value: CpuLinear,
    head_norms: Option<[CpuNorm; 2]>,
    rotation: Option<usize>,
    window: Window,
    attention_output: CpuLinear,
    attention_norms: Norms<CpuNorm>,
    gate: Option<CpuLinear>,
    up: CpuLinear,
    down: CpuLinear,
    feed_forward_norms: Norms<CpuNorm>,
}

impl CpuLayer {
    fn load(layer: &Layer) -> Result<Self> {
        Ok(Self {
            query: CpuLinear::load(&layer.query)?,
            key: CpuLinear::load(&layer.key)?,
            value: CpuLinear::load(&layer.value)?,
            head_norms: match &layer.head_norms {
                Some([query, key]) => Some([CpuNorm::load(query)?, CpuNorm::load(key)?]),
                None => None,
            },
            rotation: layer.rotation,
            window: layer.window,
            attention_output: CpuLinear::load(&layer.attention_output)?,
            attention_norms: layer.attention_norms.try_map(CpuNorm::load)?,
            gate: layer.gate.as_ref().map(CpuLinear::load).transpose()?,
            up: CpuLinear::load(&layer.up)?,
            down: CpuLinear::load(&layer.down)?,
            feed_forward_norms: layer.feed_forward_norms.try_map(CpuNorm::load)?,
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
    subtracts_mean: bool,
}

impl CpuNorm {
    fn load(norm: &Norm) -> Result<Self> {
        Ok(Self {
            weight: norm.weight.read()?,
            bias: norm.read_bias()?,
            epsilon: norm.epsilon,
            subtracts_mean: norm.subtracts_mean,
        })
    }

    fn apply(&self, rows: &mut [f32]) {
        let width = self.weight.len();
        for row in rows.chunks_mut(width) {
            let mean = if self.subtracts_mean { row.iter().sum::<f32>() / width as f32 } else { 0.0 };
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

    /// Some of its rows, and of each, `columns` values from `first_column` on.
    fn part(self, rows: Range<usize>, first_column: usize, columns: usize) -> Self {
        assert!(rows.end <= self.rows && first_column + columns <= self.columns);
        let values = &self.values[rows.start * self.row_stride + first_column * self.column_stride..];
        Self { values, rows: rows.len(), columns, ..self }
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
