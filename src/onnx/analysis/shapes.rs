//! The shape of a node's result. A shape that is given holds in every run that succeeds, and any other is none.

use super::facts::{Call, MAX_ITEMS, Shape, place_of};
use super::size::Size;
use super::{families, layers};

const MAX_RANK: usize = 32;

pub(super) fn of(call: &Call, output: usize) -> Option<Shape> {
    let shape = match call.operator() {
        "Split" => split(call, output),
        "TopK" => top_k(call),
        operator if output == 0 => first_result(call, operator).or_else(|| layers::shape(call, output)),
        _ => layers::shape(call, output),
    };
    shape.filter(|shape| shape.len() <= MAX_RANK && shape.iter().all(Size::is_count))
}

fn first_result(call: &Call, operator: &str) -> Option<Shape> {
    match operator {
        _ if families::is_elementwise(operator) => {
            call.given().try_fold(Vec::new(), |shape, (_, input)| Some(broadcast(&shape, input.shape.as_ref()?)))
        }
        _ if families::is_reduction(operator) => reduce(call, &reduced_axes(call)?),
        "ArgMax" | "ArgMin" => reduce(call, &[call.axis(0)?]),
        "CastLike"
        | "CumSum"
        | "DequantizeLinear"
        | "Dropout"
        | "DynamicQuantizeLinear"
        | "QuantizeLinear"
        | "Scatter"
        | "ScatterElements"
        | "ScatterND"
        | "Trilu" => call.shape(0).map(Vec::from),
        "Concat" => concat(call),
        "ConstantOfShape" => given_shape(call, 0),
        "Expand" => Some(broadcast(call.shape(0)?, &given_shape(call, 1)?)),
        "Flatten" => flatten(call),
        "Gather" => gather(call, call.axis(0)?),
        "GatherElements" => call.shape(1).map(Vec::from),
        "GatherND" => gather_nd(call),
        "OneHot" => one_hot(call),
        "Pad" => pad(call),
        "Range" => Some(vec![range_length(call).unwrap_or_else(Size::unknown)]),
        "Reshape" => reshape(call),
        "Shape" => Some(vec![(sizes_read(call)?.len() as i64).into()]),
        "Size" => Some(Vec::new()),
        "Slice" => slice(call),
        "Squeeze" => squeeze(call),
        "Tile" => {
            Some(call.shape(0)?.iter().zip(given_shape(call, 1)?).map(|(own, times)| own.times(&times)).collect())
        }
        "Transpose" => transpose(call),
        "Unsqueeze" => unsqueeze(call),
        _ => None,
    }
}

pub(super) fn broadcast(left: &[Size], right: &[Size]) -> Shape {
    let (longer, shorter) = if left.len() < right.len() { (right, left) } else { (left, right) };
    let mut shape = longer.to_vec();
    for (own, other) in shape.iter_mut().rev().zip(shorter.iter().rev()) {
        *own = own.broadcast(other);
    }
    shape
}

/// A size that an array has, and which therefore did not turn out to be negative.
fn as_count(size: &Size) -> Size {
    if size.is_count() { size.clone() } else { Size::count("count", &[size]) }
}

/// The shape that an input holds.
fn given_shape(call: &Call, place: usize) -> Option<Shape> {
    if let Some(items) = call.items(place) {
        return Some(items.iter().map(as_count).collect());
    }
    let rank = call.input(place)?.count().filter(|&rank| rank <= MAX_RANK)?;
    Some((0..rank).map(|_| Size::unknown()).collect())
}

pub(super) fn reduced_axes(call: &Call) -> Option<Vec<usize>> {
    let rank = call.shape(0)?.len();
    let axes = call.axes(1, rank)?;
    Some(if axes.is_empty() && !call.node.is_set("noop_with_empty_axes") { (0..rank).collect() } else { axes })
}

fn reduce(call: &Call, axes: &[usize]) -> Option<Shape> {
    let mut shape = Vec::new();
    for (place, size) in call.shape(0)?.iter().enumerate() {
        if !axes.contains(&place) {
            shape.push(size.clone());
        } else if call.node.integer("keepdims") != Some(0) {
            shape.push(1.into());
        }
    }
    Some(shape)
}

fn concat(call: &Call) -> Option<Shape> {
    let axis = call.axis(0)?;
    let mut shape = call.shape(0)?.to_vec();
    for (_, input) in call.given().skip(1) {
        let other = input.shape.as_ref().filter(|other| other.len() == shape.len())?;
        shape[axis] = shape[axis].plus(&other[axis]);
    }
    Some(shape)
}

fn flatten(call: &Call) -> Option<Shape> {
    let shape = call.shape(0)?;
    let is_at_end = call.node.integer("axis").unwrap_or(1) == shape.len() as i64;
    let (before, after) = shape.split_at(if is_at_end { shape.len() } else { call.axis(1)? });
    Some(vec![Size::product(before), Size::product(after)])
}

pub(super) fn gather(call: &Call, axis: usize) -> Option<Shape> {
    let table = call.shape(0)?;
    Some([&table[..axis], call.shape(1)?, &table[axis + 1..]].concat())
}

/// The axes of its table that the columns of a GatherND's or a ScatterND's indices go with.
pub(in crate::onnx) fn indexed_axes(call: &Call) -> Option<std::ops::Range<usize>> {
    let start = usize::try_from(call.node.integer("batch_dims").unwrap_or(0)).ok()?;
    let columns = usize::try_from(call.shape(1)?.last()?.number()?).ok()?;
    (start <= MAX_RANK && (1..=MAX_RANK).contains(&columns)).then(|| start..start + columns)
}

fn gather_nd(call: &Call) -> Option<Shape> {
    let (_, leading) = call.shape(1)?.split_last()?;
    Some([leading, call.shape(0)?.get(indexed_axes(call)?.end..)?].concat())
}

fn one_hot(call: &Call) -> Option<Shape> {
    let mut shape = call.shape(0)?.to_vec();
    let axis = place_of(call.node.integer("axis").unwrap_or(-1), shape.len() + 1)?;
    shape.insert(axis, call.item(1).map_or_else(Size::unknown, as_count));
    Some(shape)
}

fn pad(call: &Call) -> Option<Shape> {
    let mut shape = call.shape(0)?.to_vec();
    let pads = call.list("pads", 1)?;
    let mut axes = call.axes(3, shape.len())?;
    if axes.is_empty() {
        axes = (0..shape.len()).collect();
    }
    for (place, &axis) in axes.iter().enumerate() {
        let (before, after) = (pads.get(place)?, pads.get(place + axes.len())?);
        if before.is(0) && after.is(0) {
            continue;
        }
        // Negative padding can shift an axis and leave its size, which must not look like leaving it alone.
        let padded = shape[axis].plus(before).plus(after);
        shape[axis] =
            if padded.number().is_some() { padded } else { Size::count("pad", &[&shape[axis], before, after]) };
    }
    Some(shape)
}

/// How many steps lead from `start` to `end`, or past it.
fn count_steps(start: i64, end: i64, step: i64) -> Option<i64> {
    let distance = if step < 0 { start.checked_sub(end)? } else { end.checked_sub(start)? };
    (step != 0).then(|| distance.max(0).unsigned_abs().div_ceil(step.unsigned_abs()) as i64)
}

fn range_length(call: &Call) -> Option<Size> {
    let (start, end, step) = (call.item(0)?, call.item(1)?, call.item(2)?);
    if let (Some(start), Some(end), Some(step)) = (start.number(), end.number(), step.number()) {
        return count_steps(start, end, step).map(Size::from);
    }
    Some(if step.is(1) { as_count(&end.minus(start)) } else { Size::count("range", &[start, end, step]) })
}

fn reshape(call: &Call) -> Option<Shape> {
    let Some(wanted) = call.items(1) else { return given_shape(call, 1) };
    let own = call.shape(0);
    let mut shape = Vec::new();
    for (place, size) in wanted.iter().enumerate() {
        shape.push(match size.number() {
            Some(-1) => 1.into(),
            Some(0) if !call.node.is_set("allowzero") => match own {
                Some(own) => own.get(place)?.clone(),
                None => Size::unknown(),
            },
            _ => as_count(size),
        });
    }
    if let Some(rest) = wanted.iter().position(|size| size.is(-1)) {
        shape[rest] = own.map_or_else(Size::unknown, |own| remaining_size(own, &shape));
    }
    Some(shape)
}

/// The size that a Reshape's -1 stands for.
fn remaining_size(own: &[Size], others: &[Size]) -> Size {
    let (all, taken) = (Size::product(own), Size::product(others));
    match (all.per_row(), taken.per_row()) {
        (Some(all), Some(taken)) => all.divided(&taken),
        _ => all.divided(&taken),
    }
}

/// The sizes that a Shape gives.
pub(super) fn sizes_read<'a>(call: &'a Call) -> Option<&'a [Size]> {
    let shape = call.shape(0)?;
    let rank = shape.len() as i64;
    let limit = |name, default| {
        let given = call.node.integer(name).unwrap_or(default);
        (if given < 0 { given + rank } else { given }).clamp(0, rank) as usize
    };
    shape.get(limit("start", 0)..limit("end", rank))
}

/// What a Slice takes along one axis.
pub(super) struct Cut {
    pub(super) axis: usize,
    start: Size,
    end: Size,
    step: Size,
}

impl Cut {
    pub(super) fn all_of(call: &Call) -> Option<Vec<Self>> {
        let (starts, ends, steps) = (call.list("starts", 1)?, call.list("ends", 2)?, call.list("steps", 4)?);
        let rank = call.shape(0)?.len();
        let axes = call.axes(3, rank)?;
        let mut cuts = Vec::new();
        for (place, (start, end)) in starts.into_iter().zip(ends).enumerate() {
            let axis = axes.get(place).copied().unwrap_or(place);
            cuts.push(Self { axis, start, end, step: steps.get(place).cloned().unwrap_or(1.into()) });
        }
        cuts.iter().all(|cut| cut.axis < rank).then_some(cuts)
    }

    /// The first place that is taken, the step, and how many are taken.
    fn fixed(&self, size: i64) -> Option<(i64, i64, i64)> {
        let step = self.step.number()?;
        let from_front = |place: i64| if place < 0 { place + size } else { place };
        let (start, end) = (from_front(self.start.number()?), from_front(self.end.number()?));
        let (start, end) = match step {
            1.. => (start.clamp(0, size), end.clamp(0, size)),
            _ => (start.max(0).min(size - 1), end.clamp(-1, size - 1)),
        };
        Some((start, step, count_steps(start, end, step)?))
    }

    /// The places that are taken from a short list.
    pub(super) fn places(&self, size: usize) -> Option<Vec<usize>> {
        let (start, step, count) = self.fixed(size.min(MAX_ITEMS) as i64)?;
        Some((0..count).map(|turn| (start + turn * step) as usize).collect())
    }

    fn length(&self, size: &Size) -> Size {
        if let Some((_, _, count)) = size.number().and_then(|size| self.fixed(size)) {
            return count.into();
        }
        let Self { start, end, step, .. } = self;
        if !start.is(0) || !step.is(1) || !end.is_count() {
            return Size::count("slice", &[size, start, end, step]);
        }
        let is_to_the_end = end.number().is_some_and(|end| end >= i32::MAX.into());
        if is_to_the_end && size.number().is_none() { size.clone() } else { size.min(end) }
    }
}

fn slice(call: &Call) -> Option<Shape> {
    let mut shape = call.shape(0)?.to_vec();
    let Some(cuts) = Cut::all_of(call) else {
        let axes = call.axes(3, shape.len()).filter(|axes| !axes.is_empty())?;
        for axis in axes {
            shape[axis] = Size::count("slice", &[&shape[axis], &Size::unknown()]);
        }
        return Some(shape);
    };
    for cut in cuts {
        shape[cut.axis] = cut.length(&shape[cut.axis]);
    }
    Some(shape)
}

fn split(call: &Call, output: usize) -> Option<Shape> {
    let axis = call.axis(0)?;
    let mut shape = call.shape(0)?.to_vec();
    let parts = call.node.outputs.len() as i64;
    shape[axis] = match (call.list("split", 1), shape[axis].number()) {
        (None, _) => Size::unknown(),
        (Some(sizes), _) if !sizes.is_empty() => as_count(sizes.get(output)?),
        (_, Some(size)) => {
            let most = count_steps(0, size, parts)?;
            most.min(size - most.checked_mul(output as i64)?).into()
        }
        _ => shape[axis].divided_exactly(&parts.into()).unwrap_or_else(Size::unknown),
    };
    Some(shape)
}

fn squeeze(call: &Call) -> Option<Shape> {
    let own = call.shape(0)?;
    let axes = call.axes(1, own.len())?;
    let mut shape = Vec::new();
    for (place, size) in own.iter().enumerate() {
        // With no axes named, it takes whichever are 1 in a run.
        let is_taken = if axes.is_empty() { size.number()? == 1 } else { axes.contains(&place) };
        if !is_taken {
            shape.push(size.clone());
        }
    }
    Some(shape)
}

fn top_k(call: &Call) -> Option<Shape> {
    let mut shape = call.shape(0)?.to_vec();
    let count = call.node.integer("k").map(Size::from).or(call.item(1).map(as_count));
    shape[call.axis(-1)?] = count.unwrap_or_else(Size::unknown);
    Some(shape)
}

fn transpose(call: &Call) -> Option<Shape> {
    let shape = call.shape(0)?;
    let Some(order) = call.node.attribute("perm") else { return Some(shape.iter().rev().cloned().collect()) };
    order.integers.iter().map(|&axis| Some(shape[place_of(axis, shape.len())?].clone())).collect()
}

fn unsqueeze(call: &Call) -> Option<Shape> {
    let mut sizes = call.shape(0)?.iter().cloned();
    let rank = sizes.len() + call.list("axes", 1)?.len();
    let axes = call.axes(1, rank)?;
    (0..rank).map(|place| if axes.contains(&place) { Some(1.into()) } else { sizes.next() }).collect()
}
