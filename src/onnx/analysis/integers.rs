//! What a node's first result holds, if that is integers: the sizes in a short list, and the bounds of indices.

use super::facts::{Bounds, Call, Facts, MAX_ITEMS, Origin, Rows, place_of};
use super::families;
use super::shapes::{Cut, sizes_read};
use super::size::Size;
use crate::onnx::proto::element::{BOOL, INT32, INT64};

/// It is right wherever a rule asks: for integers, and for what divides.
pub(super) fn element(call: &Call, output: usize) -> Option<i32> {
    match call.operator() {
        "Cast" => call.node.integer("to")?.try_into().ok(),
        "CastLike" | "Where" => call.input(1)?.element,
        "ArgMax" | "ArgMin" | "NonZero" | "Shape" | "Size" => Some(INT64),
        "TopK" if output == 1 => Some(INT64),
        "Equal" | "Greater" | "GreaterOrEqual" | "IsInf" | "IsNaN" | "Less" | "LessOrEqual" => Some(BOOL),
        "ConstantOfShape" => Some(call.node.attribute("value")?.tensor.as_ref()?.element),
        "DequantizeLinear" | "OneHot" | "QuantizeLinear" | "MatMulInteger" | "ConvInteger" => None,
        "EmbedLayerNormalization" | "GatherBlockQuantized" | "MatMulIntegerToFloat" => None,
        _ => call.input(0)?.element,
    }
}

/// Fills in `result`, which has its element type and its shape.
pub(super) fn describe(call: &Call, result: &mut Facts) {
    if !matches!(result.element, Some(INT32 | INT64 | BOOL)) {
        return;
    }
    result.holds_sizes = match call.operator() {
        "Shape" => true,
        "Concat" => call.given().all(|(_, part)| part.holds_sizes || part.items.is_some()),
        "Cast" | "Identity" | "Slice" => call.input(0).is_some_and(|input| input.holds_sizes),
        _ => false,
    };
    if let Some(count) = result.count().filter(|&count| count <= MAX_ITEMS) {
        let fits = |item: &Size| result.element == Some(INT64) || item.number().is_none_or(fits_int32);
        result.items = items(call, result, count).filter(|items| items.len() == count && items.iter().all(fits));
    }
    if result.element == Some(BOOL) {
        return;
    }
    let numbers = result.items.as_ref().and_then(|items| items.iter().map(Size::number).collect::<Option<Vec<_>>>());
    let fits = |bounds: &Bounds| fits_int32(bounds.lowest) && bounds.end.number().is_none_or(fits_int32);
    result.bounds = numbers.map_or_else(|| bounds(call, result), |numbers| Bounds::of(&numbers)).filter(fits);
    result.columns = columns(call).unwrap_or_default();
    result.origin = origin(call);
}

fn fits_int32(number: i64) -> bool {
    i32::try_from(number).is_ok()
}

fn items(call: &Call, result: &Facts, count: usize) -> Option<Vec<Size>> {
    let is_list = |place| call.shape(place).is_some_and(|shape| shape.len() == 1);
    match call.operator() {
        "Shape" => sizes_read(call).map(Vec::from),
        "Size" => Some(vec![Size::product(call.shape(0)?)]),
        "Cast" | "CastLike" if result.element == Some(BOOL) => {
            Some(call.numbers(0)?.into_iter().map(|number| i64::from(number != 0).into()).collect())
        }
        "Cast" | "CastLike" | "Identity" => call.items(0).map(Vec::from),
        operator if families::is_reshaping(operator) => call.items(0).map(Vec::from),
        "Concat" if call.axis(0)? == 0 => {
            Some(call.given().map(|(_, part)| items_or_unknown(part)).collect::<Option<Vec<_>>>()?.concat())
        }
        "ConstantOfShape" => {
            let value = Facts::of_constant(call.node.attribute("value")?.tensor.as_ref()?).items?.pop()?;
            Some(vec![value; count])
        }
        "Gather" if is_list(0) => {
            let list = call.items(0)?;
            call.numbers(1)?.into_iter().map(|index| Some(list[place_of(index, list.len())?].clone())).collect()
        }
        "Slice" => slice_first_axis(call),
        "Transpose" if call.node.attribute("perm").is_none_or(|order| order.integers == [1, 0]) => {
            transpose_matrix(call)
        }
        "ReduceProd" if count == 1 => Some(vec![Size::product(call.items(0)?)]),
        "Expand" => Some(vec![call.item(0)?.clone(); count]),
        operator if families::is_elementwise(operator) => (0..count)
            .map(|place| {
                let operand = |(input, _)| match call.items(input)? {
                    [only] => Some(only),
                    all => all.get(place).filter(|_| all.len() == count),
                };
                calculate(operator, &call.given().map(operand).collect::<Option<Vec<_>>>()?)
            })
            .collect(),
        _ => None,
    }
}

/// PyTorch's exports reorder a padding's sizes with this, and with `transpose_matrix`.
fn slice_first_axis(call: &Call) -> Option<Vec<Size>> {
    let [cut @ Cut { axis: 0, .. }] = &Cut::all_of(call)?[..] else { return None };
    let items = call.items(0)?;
    let length = usize::try_from(call.shape(0)?[0].number()?).ok()?;
    let width = items.len().checked_div(length)?;
    let entries = cut.places(length)?.into_iter().map(|place| items.get(place * width..(place + 1) * width));
    Some(entries.collect::<Option<Vec<_>>>()?.concat())
}

fn transpose_matrix(call: &Call) -> Option<Vec<Size>> {
    let [_, width] = call.shape(0)? else { return None };
    let (items, width) = (call.items(0)?, usize::try_from(width.number()?).ok()?);
    Some((0..width.min(items.len())).flat_map(|column| items[column..].iter().step_by(width).cloned()).collect())
}

/// One part of a shape may be worked out in floats, which must not hide the sizes in the other parts.
fn items_or_unknown(part: &Facts) -> Option<Vec<Size>> {
    if part.items.is_some() {
        return part.items.clone();
    }
    let count = part.count().filter(|&count| count <= MAX_ITEMS && part.rows == Rows::Shared)?;
    Some((0..count).map(|_| Size::unknown().minus(&Size::unknown())).collect())
}

fn calculate(operator: &str, operands: &[&Size]) -> Option<Size> {
    let truth = |holds: bool| Size::from(i64::from(holds));
    let numbers: Option<Vec<_>> = operands.iter().map(|operand| operand.number()).collect();
    let is_negative = |size: &Size| size.number().is_some_and(|number| number < 0);
    Some(match (operator, operands, numbers.as_deref()) {
        ("Add", [a, b], _) => a.plus(b),
        ("Sub", [a, b], _) => a.minus(b),
        ("Mul", [a, b], _) => a.times(b),
        ("Div", [a, b], _) => a.divided(b),
        ("Neg", [a], _) => Size::from(0).minus(a),
        ("Abs", [a], _) if a.is_count() => (*a).clone(),
        ("Abs", _, Some([a])) => a.checked_abs()?.into(),
        ("Min", [a, b], _) => a.min(b),
        ("Max", [a, b], _) => a.max(b),
        ("Mod", _, Some(&[a, b])) if a >= 0 && b > 0 => (a % b).into(),
        ("Equal", _, Some([a, b])) => truth(a == b),
        ("Equal", [a, b], _) if a == b => truth(true),
        ("Equal", [a, b], _) if (a.is_count() && is_negative(b)) || (b.is_count() && is_negative(a)) => truth(false),
        ("Less", _, Some([a, b])) => truth(a < b),
        ("Greater", _, Some([a, b])) => truth(a > b),
        ("Not", _, Some([a])) => truth(*a == 0),
        ("Where", [condition, yes, no], _) if condition.number().is_some() => {
            (*if condition.is(0) { no } else { yes }).clone()
        }
        ("Equal" | "Greater" | "Less" | "Mod" | "Not" | "Where", ..) => Size::derived(operator, operands),
        _ => return None,
    })
}

/// Whether the result has all of the first input's elements, and no others.
fn keeps_all(operator: &str) -> bool {
    families::is_reshaping(operator)
        || matches!(operator, "Cast" | "CastLike" | "Expand" | "Identity" | "Tile" | "Transpose")
}

/// For an Add or a Sub of one number: the other input, and what it gains.
fn shift<'a>(call: &'a Call) -> Option<(&'a Facts, i64)> {
    let number = |place| call.item(place).and_then(Size::number);
    match (call.operator(), number(0), number(1)) {
        ("Add", _, Some(added)) => Some((call.input(0)?, added)),
        ("Add", Some(added), _) => Some((call.input(1)?, added)),
        ("Sub", _, Some(taken)) => Some((call.input(0)?, taken.checked_neg()?)),
        _ => None,
    }
}

fn origin(call: &Call) -> Option<Origin> {
    if keeps_all(call.operator()) {
        return call.input(0)?.origin.clone();
    }
    let (input, added) = shift(call)?;
    let Origin { input, offset } = input.origin.clone()?;
    Some(Origin { input, offset: offset.checked_add(added).filter(|&offset| fits_int32(offset))? })
}

fn bounds(call: &Call, result: &Facts) -> Option<Bounds> {
    let of = |place| call.input(place)?.bounds.clone();
    let within = |lowest, end| Some(Bounds { lowest, end, are_reached: false });
    if let Some((input, added)) = shift(call) {
        let Bounds { lowest, end, are_reached } = input.bounds.clone()?;
        return Some(Bounds { lowest: lowest.checked_add(added)?, end: end.plus(&added.into()), are_reached });
    }
    match call.operator() {
        operator if keeps_all(operator) => of(0),
        "Gather" | "GatherElements" | "GatherND" | "Slice" => within(of(0)?.lowest, of(0)?.end),
        "ConstantOfShape" => Facts::of_constant(call.node.attribute("value")?.tensor.as_ref()?).bounds,
        "ArgMax" | "ArgMin" => within(0, call.shape(0)?[call.axis(0)?].clone()),
        "Range" if call.item(2)?.is(1) => {
            let are_reached = call.item(0)?.is(0) || result.count().is_some_and(|count| count > 0);
            Some(Bounds { lowest: call.item(0)?.number()?, end: call.item(1)?.clone(), are_reached })
        }
        "Clip" => {
            let (lowest, highest) = (call.item(1)?.number()?, call.item(2)?.number()?);
            within(lowest.min(highest), highest.checked_add(1)?.into())
        }
        _ => None,
    }
}

fn columns(call: &Call) -> Option<Vec<Option<Bounds>>> {
    match call.operator() {
        "Cast" | "Identity" => Some(call.input(0)?.columns.clone()),
        "Concat" if call.axis(0)? + 1 == call.shape(0)?.len() => {
            let column = |(_, input): (_, &Facts)| input.shape.as_ref()?.last()?.is(1).then(|| input.bounds.clone());
            call.given().map(column).collect()
        }
        _ => None,
    }
}
