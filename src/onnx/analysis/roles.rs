//! Where each input of an operator may have the rows of a pack, if one row is not to reach another's result.
//!
//! The result's shape settles the rest: it must have the rows along exactly one axis. That alone rules out a sum over
//! the rows, a slice or a padding of them, and their broadcast against anything else.

use super::facts::{Call, place_of};
use super::size::Size;
use super::{families, layers, shapes};
use std::ops::Range;

pub(super) enum Role {
    /// It must be the same for every row.
    Shared,
    /// It is a list of sizes, which may count the rows.
    Sizes,
    /// It may be shared, or have the rows along any axis but these, whose elements the operator combines.
    Outside(Vec<usize>),
    /// It must have the rows along this axis, which is as long as in every other input with this role.
    Along(usize),
}

const ANYWHERE: Role = Role::Outside(Vec::new());

fn outside(axes: Range<usize>) -> Role {
    Role::Outside(axes.collect())
}

/// For an input that has a batch as its first axis if it has this rank, unless one batch stands for all.
fn batch_or_shared(shape: &[Size], rank: usize) -> Role {
    if shape.len() == rank && !shape[0].is(1) { Role::Along(0) } else { Role::Shared }
}

fn is_batch_first(operator: &str) -> bool {
    families::is_batch_norm(operator)
        || families::is_convolution(operator)
        || families::is_pool(operator)
        || families::is_global_pool(operator)
        || families::is_classifier(operator)
        || families::is_regressor(operator)
        || matches!(operator, "DepthToSpace" | "STFT" | "SpaceToDepth")
}

/// There is none for an operator, or a use of one, that is not known to keep rows apart.
pub(super) fn of(call: &Call, place: usize) -> Option<Role> {
    let operator = call.operator();
    // Whatever has rows has a shape.
    let Some(shape) = call.shape(place) else { return Some(Role::Shared).filter(|_| is_setting(operator, place)) };
    let rank = shape.len();
    Some(match (operator, place) {
        (_, _) if families::is_elementwise(operator) => ANYWHERE,
        ("ConstantOfShape", 0) | ("Expand" | "Reshape" | "Tile", 1) | ("Resize", 3) => Role::Sizes,
        ("Slice", 2) if shapes::Cut::all_of(call).is_some() => Role::Sizes,
        ("CastLike" | "Dropout" | "Expand" | "OneHot" | "Pad" | "Slice" | "Transpose", 0) => ANYWHERE,
        ("Resize" | "Upsample", 0) => ANYWHERE,
        (_, 0) if families::is_reshaping(operator) => ANYWHERE,
        (_, 0) if families::is_reduction(operator) => Role::Outside(shapes::reduced_axes(call)?),
        ("Tile", 0) => Role::Outside((0..rank).filter(|&axis| !is_kept_once(call, axis)).collect()),
        ("ArgMax" | "ArgMin" | "Gather" | "Split", 0) => Role::Outside(vec![call.axis(0)?]),
        ("LpNormalization" | "TopK", 0) => Role::Outside(vec![call.axis(-1)?]),
        ("CumSum", 0) => Role::Outside(vec![place_of(call.item(1)?.number()?, rank)?]),
        ("Trilu", 0) => outside(rank.saturating_sub(2)..rank),
        ("DequantizeLinear" | "QuantizeLinear", 0) if call.input(1)?.count() == Some(1) => ANYWHERE,
        ("Gather" | "GatherBlockQuantized", 1) => ANYWHERE,
        ("Concat", _) => Role::Along(beside_axis(call)?),
        ("GatherElements", 0) if call.input(0)?.row_axis().is_none() => Role::Shared,
        ("GatherElements", 1) if call.input(0)?.row_axis().is_none() => Role::Along(call.axis(0)?),
        ("GatherElements" | "Scatter" | "ScatterElements", _) => Role::Along(beside_axis(call)?),
        ("GatherND", _) if call.node.is_set("batch_dims") => Role::Along(0),
        ("GatherND", 0) => outside(shapes::indexed_axes(call)?),
        ("GatherND", 1) => outside(rank.checked_sub(1)?..rank),
        _ => return of_layer(call, place, shape),
    })
}

/// Whether this input cannot line up with the rows, whatever its shape.
fn is_setting(operator: &str, place: usize) -> bool {
    place > 0 && (is_batch_first(operator) || families::is_layer_norm(operator))
}

fn is_kept_once(tile: &Call, axis: usize) -> bool {
    tile.items(1).and_then(|repeats| repeats.get(axis)).is_some_and(|repeats| repeats.is(1))
}

/// The axis of the first input's rows, unless it is the operator's own `axis`.
fn beside_axis(call: &Call) -> Option<usize> {
    let own = call.axis(0)?;
    Some(call.input(0)?.row_axis()?.axis).filter(|&axis| axis != own)
}

fn of_layer(call: &Call, place: usize, shape: &[Size]) -> Option<Role> {
    let operator = call.operator();
    let rank = shape.len();
    Some(match (operator, place) {
        // In training, its mean is that of the whole batch.
        ("BatchNormalization", _) if call.node.is_set("training_mode") || call.node.outputs.len() > 1 => return None,
        ("Imputer" | "Normalizer" | "Scaler", 0) if rank != 2 => return None,
        ("FusedConv", 3) | ("GridSample", 0 | 1) => Role::Along(0),
        (_, 0) if is_batch_first(operator) => Role::Along(0),
        (_, 0) if families::is_softmax(operator) && call.opset < 13 => outside(call.axis(1)?..rank),
        (_, 0) if families::is_softmax(operator) => Role::Outside(vec![call.axis(-1)?]),
        (_, 0) if families::is_layer_norm(operator) => outside(call.axis(-1)?..rank),
        (_, 0) if families::is_skip_norm(operator) && rank > 1 => Role::Along(beside_last(call)?),
        (_, 1) if families::is_skip_norm(operator) => match call.input(1)?.row_axis() {
            None if rank < call.shape(0)?.len() || shape.first()?.is(1) => shared_over_first_axis(call)?,
            _ => Role::Along(beside_last(call)?),
        },
        ("Gemm", 2) => call.input(0)?.row_axis().map(|_| batch_or_shared(shape, 2))?,
        (_, _) if families::right_factor(operator).is_some_and(|right| place == 0 || place == right) => {
            Role::Outside(vec![layers::summed_axis(call, place)?])
        }
        ("MatMulNBits", 0) => outside(rank.checked_sub(1)?..rank),
        ("Einsum", _) => {
            let (operands, result) = layers::einsum_letters(call)?;
            let letters = operands.get(place)?;
            let is_kept = |letter| result.contains(letter) && letters.iter().filter(|&own| own == letter).count() == 1;
            Role::Outside((0..rank).filter(|&axis| !letters.get(axis).is_some_and(is_kept)).collect())
        }
        (_, 0 | 5 | 6) if families::is_recurrent(operator) => Role::Along(1),
        (_, 4) if families::is_recurrent(operator) => Role::Along(0),
        ("EmbedLayerNormalization", 0 | 1 | 7) => Role::Along(0),
        ("EmbedLayerNormalization", 8) => batch_or_shared(shape, 2),
        ("Attention", 0 | 3) if call.is_microsofts() => Role::Along(0),
        ("Attention", 5) if call.is_microsofts() => batch_or_shared(shape, 4),
        ("Attention", 0..=2 | 4..=6) if !call.is_microsofts() => Role::Along(0),
        ("Attention", 3) => batch_or_shared(shape, 4),
        ("MultiHeadAttention", 0..=2 | 4 | 6 | 7) => Role::Along(0),
        ("MultiHeadAttention", 5) => batch_or_shared(shape, 4),
        ("RotaryEmbedding", 0) => Role::Along(0),
        ("RotaryEmbedding", 1) if call.is_microsofts() => batch_or_shared(shape, 2),
        ("RotaryEmbedding", 1 | 2) => batch_or_shared(shape, 3),
        ("RotaryEmbedding", 3) if !call.is_microsofts() => Role::Along(0),
        _ => Role::Shared,
    })
}

/// The axis of the first input's rows, unless it is the last.
fn beside_last(call: &Call) -> Option<usize> {
    let rank = call.shape(0)?.len();
    Some(call.input(0)?.row_axis()?.axis).filter(|&axis| axis + 1 < rank)
}

/// For an input that is repeated along the first axis of the first input, which must then be the rows.
fn shared_over_first_axis(call: &Call) -> Option<Role> {
    (call.input(0)?.row_axis()?.axis == 0).then_some(Role::Shared)
}
