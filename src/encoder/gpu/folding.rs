//! A layer's weights in the form that the kernels in half precision take. See Note [Deferred norms] and Note [Fragments].

use crate::encoder::network::{Layer, Linear, Norm, Norms};
use crate::encoder::options::Precision;
use crate::error::Result;

/// The weight and the bias of the norm that a product's input, or its residual, has yet to be given.
pub(super) struct NormTerms {
    pub(super) weight: Vec<f32>,
    pub(super) bias: Vec<f32>,
}

impl NormTerms {
    pub(super) fn read(norm: &Norm) -> Result<Self> {
        Ok(Self { weight: norm.weight.read()?, bias: norm.read_bias()? })
    }
}

/// The only norm that a sublayer of BERT has.
pub(super) fn sum_norm(norms: &Norms<Norm>) -> &Norm {
    norms.sum.as_ref().expect("BERT's layers norm each sum")
}

/// Puts each 32 rows in the order of Note [Fragments]. Doing so twice undoes it.
fn interleave(values: &mut [f32], row_length: usize) {
    let pair = 2 * row_length;
    for group in values.chunks_exact_mut(16 * pair) {
        // The 16 pairs of rows are a matrix of 4 by 4, which is transposed.
        for row in 0..4 {
            for column in 0..row {
                let (before, after) = group.split_at_mut((4 * row + column) * pair);
                before[(4 * column + row) * pair..][..pair].swap_with_slice(&mut after[..pair]);
            }
        }
    }
}

fn alternate_halves(values: &[f32], run: usize) -> Vec<f32> {
    let (first, second) = values.split_at(values.len() / 2);
    let mut mixed = Vec::with_capacity(values.len());
    for (first, second) in first.chunks(run).zip(second.chunks(run)) {
        mixed.extend_from_slice(first);
        mixed.extend_from_slice(second);
    }
    mixed
}

/// The sum of `left * right`, eight at a time so that it is vectorised. The lengths are multiples of 8.
fn dot(left: &[f32], right: &[f32]) -> f32 {
    let mut sums = [0.0; 8];
    for (left, right) in left.as_chunks::<8>().0.iter().zip(right.as_chunks::<8>().0) {
        for lane in 0..8 {
            sums[lane] += left[lane] * right[lane];
        }
    }
    sums.iter().sum()
}

struct Matrix {
    weight: Vec<f32>,
    bias: Vec<f32>,
    inputs: usize,
}

impl Matrix {
    fn read(linears: &[&Linear]) -> Result<Self> {
        let (weight, bias) = Linear::read_joined(linears)?;
        Ok(Self { weight, bias, inputs: linears[0].inputs() })
    }

    /// The queries, keys and values. The values are stored as attention.cuh reads them.
    fn of_attention(layer: &Layer) -> Result<Self> {
        let mut matrix = Self::read(&[&layer.query, &layer.key, &layer.value])?;
        let first_value = layer.query.outputs() + layer.key.outputs();
        interleave(&mut matrix.weight[first_value * matrix.inputs..], matrix.inputs);
        interleave(&mut matrix.bias[first_value..], 1);
        Ok(matrix)
    }

    /// Four rows of each in turn, as a product with the gated ending takes them.
    fn of_gate(gate: &Linear, up: &Linear) -> Result<Self> {
        let Self { weight, bias, inputs } = Self::read(&[gate, up])?;
        Ok(Self { weight: alternate_halves(&weight, 4 * inputs), bias: alternate_halves(&bias, 4), inputs })
    }

    /// Makes it take rows that have only been divided by their deviation. A row of weights that sums to 0 ignores the mean.
    fn absorb(mut self, norm: Option<&NormTerms>) -> Self {
        let Some(norm) = norm else { return self };
        for (row, bias) in self.weight.chunks_exact_mut(self.inputs).zip(&mut self.bias) {
            *bias += dot(row, &norm.bias);
            let mean = dot(row, &norm.weight) / self.inputs as f32;
            for (value, factor) in row.iter_mut().zip(&norm.weight) {
                *value = *value * factor - mean;
            }
        }
        self
    }

    fn fold(mut self, precision: Precision) -> Folded {
        interleave(&mut self.weight, self.inputs);
        Folded { weight: precision.store(&self.weight), bias: self.bias, residual_weight: Vec::new() }
    }

    fn fold_with_residual(self, norm: Option<&NormTerms>, precision: Precision) -> Folded {
        let mut folded = self.fold(precision);
        folded.residual_weight = vec![1.0; folded.bias.len()];
        if let Some(norm) = norm {
            folded.residual_weight.clone_from(&norm.weight);
            for (bias, more) in folded.bias.iter_mut().zip(&norm.bias) {
                *bias += more;
            }
        }
        folded
    }
}

pub(super) struct Folded {
    pub(super) weight: Vec<u8>,
    pub(super) bias: Vec<f32>,
    /// It is empty unless the product adds the residual.
    pub(super) residual_weight: Vec<f32>,
}

pub(super) fn fold_projection(linear: &Linear, norm: &Norm, precision: Precision) -> Result<Folded> {
    Ok(Matrix::read(&[linear])?.absorb(Some(&NormTerms::read(norm)?)).fold(precision))
}

/// The four products of the general layer, in their order. Its norms are a kernel of their own.
pub(super) fn fold_general_layer(layer: &Layer, precision: Precision) -> Result<[Folded; 4]> {
    let up = match &layer.gate {
        Some(gate) => Matrix::of_gate(gate, &layer.up)?,
        None => Matrix::read(&[&layer.up])?,
    };
    Ok([
        Matrix::of_attention(layer)?.fold(precision),
        Matrix::read(&[&layer.attention_output])?.fold(precision),
        up.fold(precision),
        Matrix::read(&[&layer.down])?.fold(precision),
    ])
}

pub(super) struct FoldedLayer {
    pub(super) attention_input: Folded,
    pub(super) attention_output: Folded,
    pub(super) up: Folded,
    /// Its weight again, with the rows in plain order. It is empty unless the fused kernel is to have it.
    pub(super) plain_up: Vec<u8>,
    pub(super) down: Folded,
}

impl FoldedLayer {
    /// `earlier_norm` is the one that the layer's input has yet to be given.
    pub(super) fn new(
        layer: &Layer,
        earlier_norm: Option<&Norm>,
        precision: Precision,
        is_fused: bool,
    ) -> Result<Self> {
        let earlier_norm = earlier_norm.map(NormTerms::read).transpose()?;
        let attention_norm = NormTerms::read(sum_norm(&layer.attention_norms))?;

        let attention_input = Matrix::of_attention(layer)?.absorb(earlier_norm.as_ref());
        let up = Matrix::read(&[&layer.up])?.absorb(Some(&attention_norm));
        Ok(Self {
            attention_input: attention_input.fold(precision),
            attention_output: Matrix::read(&[&layer.attention_output])?
                .fold_with_residual(earlier_norm.as_ref(), precision),
            plain_up: if is_fused { precision.store(&up.weight) } else { Vec::new() },
            up: up.fold(precision),
            down: Matrix::read(&[&layer.down])?.fold_with_residual(Some(&attention_norm), precision),
        })
    }
}
