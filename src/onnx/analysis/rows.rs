//! How a node's result depends on the rows of a pack. What no rule shows to keep them apart counts as mixing them.

use super::facts::{Call, Facts, RowAxis, RowNumber, Rows};
use super::roles::{self, Role};
use super::size::Size;
use super::{families, shapes};
use crate::onnx::proto::element::{INT32, INT64};
use crate::onnx::tensor::element_of;

/// `result` has all its other facts.
pub(super) fn of(call: &Call, result: &Facts) -> Rows {
    let node = call.node;
    // Of its second input, a CastLike reads only the type.
    let read = if call.operator() == "CastLike" { 1 } else { call.inputs.len() };
    let inputs: Vec<_> = call.given().filter(|(place, _)| *place < read).collect();
    if let Some((_, mixed)) = inputs.iter().find(|(_, input)| matches!(input.rows, Rows::Mixed(_))) {
        return mixed.rows.clone();
    }
    if is_random(call) {
        return Rows::Mixed(format!("{} is random", node.describe()).into());
    }
    if inputs.iter().all(|(_, input)| input.rows == Rows::Shared) {
        return Rows::Shared;
    }
    if let Some(items) = &result.items {
        return if items.iter().any(Size::depends_on_rows) { Rows::Counted } else { Rows::Shared };
    }
    if may_divide_by_zero(call) {
        return Rows::Mixed(format!("{} would divide by the zeros of a pack's spare rows", node.describe()).into());
    }
    let apart = follow_row_numbers(call, result).or_else(|| {
        let has_numbers = inputs.iter().any(|(_, input)| *number_in(input) != RowNumber::Absent);
        // PyTorch broadcasts two indices by taking the shape of their Max.
        if has_numbers && !families::is_elementwise(call.operator()) {
            return None;
        }
        let number = if has_numbers { RowNumber::Other } else { RowNumber::Absent };
        Some(Rows::Apart(kept_apart(call, &inputs, result)?, number))
    });
    apart.unwrap_or_else(|| Rows::Mixed(format!("{} is not known to keep rows apart", node.describe()).into()))
}

fn is_random(call: &Call) -> bool {
    let is_training = call.input(2).is_some() && !call.item(2).is_some_and(|flag| flag.is(0));
    families::RANDOM.contains(&call.operator()) || (call.operator() == "Dropout" && is_training)
}

fn may_divide_by_zero(call: &Call) -> bool {
    let Some(divisor) = call.input(1).filter(|_| matches!(call.operator(), "Div" | "Mod")) else { return false };
    let is_integer = divisor.element.and_then(element_of).is_some_and(|element| !element.is_float());
    is_integer && divisor.row_axis().is_some() && divisor.bounds.as_ref().is_none_or(|bounds| bounds.lowest <= 0)
}

fn number_in(value: &Facts) -> &RowNumber {
    if let Rows::Apart(_, number) = &value.rows { number } else { &RowNumber::Absent }
}

/// The one axis of a shape that grows with the rows, and in step with them.
fn find_row_axis(shape: &[Size]) -> Option<usize> {
    let axis = shape.iter().position(Size::depends_on_rows)?;
    shape[axis].per_row()?;
    (!shape[axis + 1..].iter().any(Size::depends_on_rows)).then_some(axis)
}

/// Where the rows are in the result, if each input has them where its role allows.
fn kept_apart(call: &Call, inputs: &[(usize, &Facts)], result: &Facts) -> Option<RowAxis> {
    let shape = result.shape.as_ref()?;
    let axis = find_row_axis(shape)?;
    let mut sources = Vec::new();
    for &(place, input) in inputs {
        let is_allowed = match (roles::of(call, place)?, &input.rows) {
            (Role::Shared | Role::Sizes | Role::Outside(_), Rows::Shared) | (Role::Sizes, Rows::Counted) => true,
            (Role::Outside(combined), Rows::Apart(own, _)) => !combined.contains(&own.axis),
            (Role::Along(wanted), Rows::Apart(own, _)) => own.axis == wanted,
            _ => false,
        };
        if !is_allowed {
            return None;
        }
        if let Some(own) = input.row_axis() {
            sources.push((own, input.shape.as_deref()?));
        }
    }
    let Some(&(first, first_shape)) = sources.first() else {
        let repeats = matches!(call.operator(), "ConstantOfShape" | "Expand" | "Tile");
        return repeats.then(|| RowAxis { axis, outer: 1.into() });
    };
    if families::is_reshaping(call.operator()) {
        return reshaped(first, first_shape, shape, axis);
    }
    let lines_up =
        |(own, own_shape): &(&RowAxis, &[Size])| own.outer == first.outer && own_shape[own.axis] == shape[axis];
    sources.iter().all(lines_up).then(|| RowAxis { axis, outer: first.outer.clone() })
}

/// In memory, a value is some runs that each go through all the rows. The new shape must give it as many.
fn reshaped(own: &RowAxis, before: &[Size], after: &[Size], axis: usize) -> Option<RowAxis> {
    let runs = Size::product(&before[..own.axis]).times(&own.outer);
    let outer = runs.divided_exactly(&Size::product(&after[..axis]))?;
    after[axis].per_row()?.divided_exactly(&outer)?;
    Some(RowAxis { axis, outer })
}

/// Follows `arange(rows)` from where it is made to where it picks each row's own data, as in `x[arange(rows), i]`.
fn follow_row_numbers(call: &Call, result: &Facts) -> Option<Rows> {
    let operator = call.operator();
    if operator == "Range" {
        let counts_rows = call.item(0)?.is(0) && *call.item(1)? == Size::rows() && call.item(2)?.is(1);
        return counts_rows.then(|| Rows::Apart(RowAxis { axis: 0, outer: 1.into() }, RowNumber::Times(1.into())));
    }
    let inputs: Vec<_> = call.given().collect();
    let mut numbered = inputs.iter().filter(|(_, input)| *number_in(input) != RowNumber::Absent);
    let (&(place, input), None) = (numbered.next()?, numbered.next()) else { return None };
    let other = || call.input(usize::from(place == 0));
    let number = match (operator, place, number_in(input)) {
        ("Gather" | "GatherND", 1, _) => return picked_from_own_row(call, result),
        ("Cast" | "Identity", 0, number) if matches!(result.element, Some(INT32 | INT64)) => number.clone(),
        ("Concat", 0, RowNumber::Times(step)) if step.is(1) && !result.columns.is_empty() => RowNumber::FirstColumn,
        (_, _, RowNumber::FirstColumn) => return None,
        ("Expand" | "Transpose", 0, number) => number.clone(),
        (_, 0, number) if families::is_reshaping(operator) => number.clone(),
        ("Mul", _, RowNumber::Times(step)) => match other()?.items.as_deref()? {
            [factor] if factor.is_count() => RowNumber::Times(step.times(factor)),
            _ => return None,
        },
        ("Add", _, RowNumber::Times(step)) => match other()?.bounds.as_ref()? {
            added if added.lowest == 0 && added.end.is(1) => RowNumber::Times(step.clone()),
            added if added.lowest >= 0 && added.end.is_at_most(step) => RowNumber::Within(step.clone()),
            _ => return None,
        },
        _ => return None,
    };
    Some(Rows::Apart(kept_apart(call, &inputs, result)?, number))
}

fn picked_from_own_row(call: &Call, result: &Facts) -> Option<Rows> {
    let (table, indices) = (call.input(0)?, call.input(1)?);
    let own = table.row_axis().filter(|own| own.outer.is(1) && *number_in(table) == RowNumber::Absent)?;
    let share = call.shape(0)?[own.axis].per_row()?;
    let stays_in_its_row = match (call.operator(), number_in(indices)) {
        ("Gather", RowNumber::Times(step) | RowNumber::Within(step)) => call.axis(0)? == own.axis && *step == share,
        ("GatherND", RowNumber::FirstColumn) => shapes::indexed_axes(call)?.start == 0 && own.axis == 0 && share.is(1),
        _ => false,
    };
    let axis = RowAxis { axis: find_row_axis(result.shape.as_ref()?)?, outer: indices.row_axis()?.outer.clone() };
    stays_in_its_row.then_some(Rows::Apart(axis, RowNumber::Absent))
}
