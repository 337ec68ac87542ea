//! The shapes that the layers of a network give. See `shapes`, which has the operators that only move elements.

use super::facts::{Call, Shape, place_of};
use super::families;
use super::shapes::{broadcast, gather};
use super::size::Size;

pub(super) fn shape(call: &Call, output: usize) -> Option<Shape> {
    let own = call.shape(0)?;
    let operator = call.operator();
    match (operator, output) {
        (_, 0 | 3) if families::is_skip_norm(operator) => Some(own.to_vec()),
        (_, 0) if keeps_shape(operator) => Some(own.to_vec()),
        (_, 0) if families::is_convolution(operator) => convolution(call),
        (_, 0) if families::is_pool(operator) => pool(call),
        (_, 0) if families::is_global_pool(operator) && !call.node.is_set("channels_last") => {
            Some(own.iter().enumerate().map(|(place, size)| if place < 2 { size.clone() } else { 1.into() }).collect())
        }
        (_, 0) if families::right_factor(operator).is_some() => product(call),
        (_, _) if families::is_recurrent(operator) => recurrent(call, output),
        (_, 0) if families::is_classifier(operator) && own.len() == 2 => Some(own[..1].to_vec()),
        (_, 1) if families::is_classifier(operator) && own.len() == 2 => batch_of_unknown(own, 2),
        (_, 0) if families::is_regressor(operator) && own.len() == 2 => batch_of_unknown(own, 2),
        ("DepthToSpace" | "GridSample" | "SpaceToDepth", 0) => batch_of_unknown(own, own.len()),
        ("STFT", 0) => batch_of_unknown(own, 4),
        ("Attention" | "MultiHeadAttention", 0) => attention(call),
        ("Einsum", 0) => einsum(call),
        ("EmbedLayerNormalization", 0 | 2) => Some([own, call.shape(2)?.get(1..)?].concat()),
        ("EmbedLayerNormalization", 1) => Some(own.get(..1)?.to_vec()),
        ("GatherBlockQuantized", 0) if call.node.integer("gather_axis").unwrap_or(0) == 0 && own.len() == 2 => {
            // Its table may hold several elements in a byte.
            with_last(&gather(call, 0)?, Size::unknown())
        }
        ("MatMulNBits", 0) => with_last(own, call.node.integer("N")?.into()),
        ("Resize" | "Upsample", 0) => resize(call),
        _ => None,
    }
}

fn keeps_shape(operator: &str) -> bool {
    families::is_layer_norm(operator)
        || families::is_batch_norm(operator)
        || families::is_softmax(operator)
        || matches!(operator, "LpNormalization" | "RotaryEmbedding")
}

fn batch_of_unknown(own: &[Size], rank: usize) -> Option<Shape> {
    Some([own.first()?.clone()].into_iter().chain((1..rank).map(|_| Size::unknown())).collect())
}

fn with_last(shape: &[Size], last: Size) -> Option<Shape> {
    Some([shape.split_last()?.1, &[last]].concat())
}

fn attention(call: &Call) -> Option<Shape> {
    let queries = call.shape(0).filter(|shape| shape.len() == 3 || !call.is_microsofts())?;
    let width = match call.operator() {
        "Attention" if call.is_microsofts() => match call.node.attribute("qkv_hidden_sizes") {
            Some(widths) => Some((*widths.integers.last()?).into()),
            None => call.shape(1)?.last()?.divided_exactly(&3.into()),
        },
        "Attention" if queries.len() == 4 => call.shape(2)?.last().cloned(),
        "MultiHeadAttention" => call.shape(2).filter(|values| values.len() == 3).map(|values| values[2].clone()),
        _ => None,
    };
    with_last(queries, width.unwrap_or_else(Size::unknown))
}

/// How many places a window takes along one of the axes after the channels.
fn window_count(call: &Call, size: &Size, window: i64, place: usize) -> Size {
    let rank = call.shape(0).map_or(0, |shape| shape.len() - 2);
    let setting = |name, place: usize| call.node.attribute(name).and_then(|list| list.integers.get(place).copied());
    let stride = setting("strides", place).unwrap_or(1);
    let dilation = setting("dilations", place).unwrap_or(1);
    let pads = [place, place + rank].map(|place| setting("pads", place).unwrap_or(0));
    let padding = call.node.text("auto_pad").filter(|mode| !matches!(*mode, b"NOTSET" | b"VALID"));
    if call.operator() == "ConvTranspose" || stride < 1 {
        return Size::unknown();
    }
    let reach = (i128::from(window) - 1) * i128::from(dilation) + 1;
    let mut growth = if padding.is_some() { -1 } else { i128::from(pads[0]) + i128::from(pads[1]) - reach };
    if (growth, stride) == (-1, 1) {
        return size.clone();
    }
    if call.node.is_set("ceil_mode") {
        // Versions of ONNX Runtime differ on a last window that starts in the padding.
        if padding.is_some() || reach < i128::from(stride) + i128::from(pads[1]) {
            return Size::unknown();
        }
        growth += i128::from(stride) - 1;
    }
    let room = size.number().map(|size| i128::from(size) + growth).filter(|&room| room >= 0);
    match room.and_then(|room| i64::try_from(room / i128::from(stride) + 1).ok()) {
        Some(count) => count.into(),
        None => Size::count(("window", growth, stride), &[size]),
    }
}

fn windowed(call: &Call, channels: Size, windows: &[i64]) -> Option<Shape> {
    let own = call.shape(0).filter(|own| own.len() == windows.len() + 2)?;
    let mut shape = vec![own[0].clone(), channels];
    for (place, (size, &window)) in own[2..].iter().zip(windows).enumerate() {
        shape.push(window_count(call, size, window, place));
    }
    Some(shape)
}

fn convolution(call: &Call) -> Option<Shape> {
    let weights = call.shape(if call.operator() == "QLinearConv" { 3 } else { 1 })?;
    let windows = weights.get(2..)?.iter().map(Size::number).collect::<Option<Vec<_>>>()?;
    let channels = match call.operator() {
        _ if call.node.is_set("channels_last") => return batch_of_unknown(call.shape(0)?, weights.len()),
        "ConvTranspose" => weights[1].times(&call.node.integer("group").unwrap_or(1).into()),
        _ => weights[0].clone(),
    };
    windowed(call, channels, &windows)
}

fn pool(call: &Call) -> Option<Shape> {
    let own = call.shape(0)?;
    if call.node.is_set("channels_last") {
        return batch_of_unknown(own, own.len());
    }
    windowed(call, own.get(1)?.clone(), &call.node.attribute("kernel_shape")?.integers)
}

/// The axis of one side of a product of matrices over which it sums.
pub(super) fn summed_axis(call: &Call, place: usize) -> Option<usize> {
    let rank = call.shape(place)?.len();
    if call.node.is_set("transBatchA") || call.node.is_set("transBatchB") {
        return None;
    }
    let is_last = if place == 0 { !call.node.is_set("transA") } else { call.node.is_set("transB") };
    place_of(if is_last || rank == 1 { -1 } else { -2 }, rank)
}

fn product(call: &Call) -> Option<Shape> {
    let mut batch = Vec::new();
    let mut sides = Vec::new();
    for place in [0, families::right_factor(call.operator())?] {
        let mut factor = call.shape(place)?.to_vec();
        factor.remove(summed_axis(call, place)?);
        sides.extend(factor.pop());
        batch = broadcast(&batch, &factor);
    }
    Some([batch, sides].concat())
}

/// The letters of each operand of an Einsum, and then of its result. Those of an ellipsis are below `A`.
pub(super) fn einsum_letters(call: &Call) -> Option<(Vec<Vec<u8>>, Vec<u8>)> {
    let equation = std::str::from_utf8(call.node.text("equation")?).ok()?.replace(' ', "");
    let (operands, result) = equation.split_once("->")?;
    let spell = |term: &str, unnamed: usize| match term.split_once("...") {
        Some((before, after)) => before.bytes().chain((0..unnamed as u8).rev()).chain(after.bytes()).collect(),
        None => term.as_bytes().to_vec(),
    };
    let mut most_unnamed = 0;
    let mut letters = Vec::new();
    for (place, term) in operands.split(',').enumerate() {
        let unnamed = call.shape(place)?.len().checked_sub(term.replace('.', "").len())?;
        most_unnamed = most_unnamed.max(unnamed);
        letters.push(spell(term, unnamed));
    }
    Some((letters, spell(result, most_unnamed)))
}

fn einsum(call: &Call) -> Option<Shape> {
    let (operands, result) = einsum_letters(call)?;
    let mut shape = vec![Size::from(1); result.len()];
    for (place, letters) in operands.iter().enumerate() {
        for (letter, size) in letters.iter().zip(call.shape(place)?) {
            if let Some(axis) = result.iter().position(|kept| kept == letter) {
                shape[axis] = shape[axis].broadcast(size);
            }
        }
    }
    Some(shape)
}

fn recurrent(call: &Call, output: usize) -> Option<Shape> {
    let ([steps, batch, _], [directions, _, width]) = (call.shape(0)?, call.shape(2)?) else { return None };
    let state = [directions.clone(), batch.clone(), width.clone()];
    match output {
        _ if call.node.is_set("layout") => None,
        0 => Some([steps.clone()].into_iter().chain(state).collect()),
        _ => Some(state.into()),
    }
}

/// An axis keeps its size only if its elements stay as they are.
fn resize(call: &Call) -> Option<Shape> {
    let mut shape = call.shape(0)?.to_vec();
    let keeps_ratio = call.node.text("keep_aspect_ratio_policy").is_some_and(|policy| policy != b"stretch");
    if keeps_ratio || call.node.text("coordinate_transformation_mode").is_some_and(|mode| mode.starts_with(b"tf_")) {
        return None;
    }
    let axes: Vec<_> = match call.node.attribute("axes") {
        Some(axes) => axes.integers.iter().map(|&axis| place_of(axis, shape.len())).collect::<Option<_>>()?,
        None => (0..shape.len()).collect(),
    };
    if call.input(3).is_some_and(|sizes| sizes.count() != Some(0)) {
        for (&axis, size) in axes.iter().zip(call.items(3)?) {
            let is_plain = size.number().is_some() || *size == shape[axis] || !size.depends_on_rows();
            shape[axis] = if is_plain { size.clone() } else { Size::count("resize", &[size]) };
        }
        return Some(shape);
    }
    let scales = match call.node.attribute("scales") {
        Some(scales) => &scales.floats,
        None => call.input(if call.inputs.len() == 2 { 1 } else { 2 })?.floats.as_ref()?,
    };
    for (&axis, &scale) in axes.iter().zip(scales).filter(|(_, scale)| **scale != 1.0) {
        shape[axis] = match shape[axis].number() {
            Some(size) => ((size as f32 * scale) as i64).into(),
            None => Size::count(("resize", scale.to_bits()), &[&shape[axis]]),
        };
    }
    Some(shape)
}
