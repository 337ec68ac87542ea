//! What is known of one value of a graph, before any request.

use super::size::Size;
use crate::onnx::proto::{Initializer, Node, element};
use std::rc::Rc;

/// Longer arrays are data, and not sizes or settings.
pub(super) const MAX_ITEMS: usize = 64;

pub(super) type Shape = Vec<Size>;

/// Where the rows of a pack lie in a value: along `axis`, which holds `outer` runs that each go through all the rows.
///
/// So `[rows * heads, ..]` has an `outer` of 1, and `[tokens * rows, ..]` has one of `tokens`.
#[derive(Clone, PartialEq)]
pub(in crate::onnx) struct RowAxis {
    pub(in crate::onnx) axis: usize,
    pub(in crate::onnx) outer: Size,
}

/// What a row's elements know of that row's place in the pack. Exports use it to pick from each row's own data.
#[derive(Clone, PartialEq)]
pub(in crate::onnx) enum RowNumber {
    Absent,
    /// Each is the row's number times this.
    Times(Size),
    /// Each is the row's number times this, plus less than this.
    Within(Size),
    /// Along the last axis, the first is the row's number, and the others know nothing of it.
    FirstColumn,
    /// They may depend on it in any way, so only their shape is of use.
    Other,
}

/// How a value depends on the rows of a pack.
#[derive(Clone, PartialEq)]
pub(in crate::onnx) enum Rows {
    /// It depends neither on what they hold nor on how many there are.
    Shared,
    /// It is a list of sizes, some of which depend on how many there are.
    Counted,
    /// Each row has a part of it, which is what that row would give alone, but for its number.
    Apart(RowAxis, RowNumber),
    /// It may depend on them in any way, for this reason.
    Mixed(Rc<str>),
}

/// No element is outside `lowest..end`.
#[derive(Clone)]
pub(in crate::onnx) struct Bounds {
    pub(in crate::onnx) lowest: i64,
    pub(in crate::onnx) end: Size,
    /// Whether some element is `lowest`, and some is `end - 1`.
    pub(in crate::onnx) are_reached: bool,
}

/// The elements are all those of an input, each with `offset` added.
#[derive(Clone)]
pub(in crate::onnx) struct Origin {
    pub(in crate::onnx) input: Rc<str>,
    pub(in crate::onnx) offset: i64,
}

/// What is unknown is none, or empty.
#[derive(Clone)]
pub(in crate::onnx) struct Facts {
    pub(in crate::onnx) element: Option<i32>,
    pub(in crate::onnx) shape: Option<Shape>,
    /// Every element of a short array of int32, int64 or bool.
    pub(in crate::onnx) items: Option<Vec<Size>>,
    /// Every element of a short constant of float32.
    pub(super) floats: Option<Vec<f32>>,
    pub(in crate::onnx) bounds: Option<Bounds>,
    /// The bounds at each place along the last axis.
    pub(in crate::onnx) columns: Vec<Option<Bounds>>,
    pub(in crate::onnx) origin: Option<Origin>,
    /// Whether it comes from a Shape, so that no request can change how many elements it has.
    pub(in crate::onnx) holds_sizes: bool,
    pub(in crate::onnx) rows: Rows,
}

fn read_integers(tensor: &Initializer) -> Option<Vec<i64>> {
    Some(match (tensor.element, &tensor.raw) {
        (element::INT64, Some(raw)) => raw.as_chunks().0.iter().map(|bytes| i64::from_le_bytes(*bytes)).collect(),
        (element::INT32, Some(raw)) => {
            raw.as_chunks().0.iter().map(|bytes| i32::from_le_bytes(*bytes).into()).collect()
        }
        (element::BOOL, Some(raw)) => raw.iter().map(|&byte| (byte != 0).into()).collect(),
        (element::INT64, None) => tensor.int64s.clone(),
        (element::INT32 | element::BOOL, None) => tensor.int32s.iter().map(|&value| value.into()).collect(),
        _ => return None,
    })
}

fn read_floats(tensor: &Initializer) -> Vec<f32> {
    match &tensor.raw {
        Some(raw) => raw.as_chunks().0.iter().map(|bytes| f32::from_le_bytes(*bytes)).collect(),
        None => tensor.float32s.clone(),
    }
}

impl Bounds {
    pub(super) fn of(values: &[i64]) -> Option<Self> {
        let end = values.iter().max()?.checked_add(1)?.into();
        let lowest = *values.iter().min().filter(|&&lowest| lowest > i64::MIN)?;
        Some(Self { lowest, end, are_reached: true })
    }
}

impl Facts {
    pub(super) fn new(rows: Rows) -> Self {
        Self {
            element: None,
            shape: None,
            items: None,
            floats: None,
            bounds: None,
            columns: Vec::new(),
            origin: None,
            holds_sizes: false,
            rows,
        }
    }

    pub(super) fn of_constant(tensor: &Initializer) -> Self {
        let mut facts = Self::new(Rows::Shared);
        facts.element = Some(tensor.element);
        facts.shape = tensor.shape.iter().map(|&size| (size >= 0).then(|| size.into())).collect();
        let Some(count) = facts.count().filter(|_| !tensor.is_external) else { return facts };
        if let Some(values) = read_integers(tensor).filter(|values| values.len() == count) {
            facts.bounds = Bounds::of(&values);
            facts.items = (count <= MAX_ITEMS).then(|| values.into_iter().map(Size::from).collect());
        } else if tensor.element == element::FLOAT32 && count <= MAX_ITEMS {
            facts.floats = Some(read_floats(tensor));
        }
        facts
    }

    /// How many elements it has, if that is fixed.
    pub(super) fn count(&self) -> Option<usize> {
        Size::product(self.shape.as_ref()?).number()?.try_into().ok()
    }

    pub(super) fn row_axis(&self) -> Option<&RowAxis> {
        if let Rows::Apart(axis, _) = &self.rows { Some(axis) } else { None }
    }
}

/// An axis counted from 0, where ONNX counts a negative one from the end.
pub(in crate::onnx) fn place_of(axis: i64, rank: usize) -> Option<usize> {
    let place = if axis < 0 { axis.checked_add(rank as i64)? } else { axis };
    usize::try_from(place).ok().filter(|&place| place < rank)
}

/// A node, with what is known of its inputs.
pub(in crate::onnx) struct Call<'a> {
    pub(in crate::onnx) node: &'a Node,
    /// The version of ONNX's own operators.
    pub(super) opset: i64,
    /// There is none for one that is left out.
    pub(super) inputs: Vec<Option<Rc<Facts>>>,
}

impl Call<'_> {
    /// It is empty for a domain whose names may mean something else.
    pub(in crate::onnx) fn operator(&self) -> &str {
        let is_known = matches!(self.node.domain.as_str(), "" | "ai.onnx" | "ai.onnx.ml" | "com.microsoft");
        if is_known { &self.node.operator } else { "" }
    }

    pub(in crate::onnx) fn is_microsofts(&self) -> bool {
        self.node.domain == "com.microsoft"
    }

    pub(in crate::onnx) fn input(&self, place: usize) -> Option<&Facts> {
        self.inputs.get(place)?.as_deref()
    }

    /// The inputs that are not left out, with their places.
    pub(super) fn given(&self) -> impl Iterator<Item = (usize, &Facts)> {
        (0..self.inputs.len()).filter_map(|place| Some((place, self.input(place)?)))
    }

    pub(in crate::onnx) fn shape(&self, place: usize) -> Option<&[Size]> {
        self.input(place)?.shape.as_deref()
    }

    pub(super) fn items(&self, place: usize) -> Option<&[Size]> {
        self.input(place)?.items.as_deref()
    }

    pub(super) fn numbers(&self, place: usize) -> Option<Vec<i64>> {
        self.items(place)?.iter().map(Size::number).collect()
    }

    /// The one element of an input.
    pub(super) fn item(&self, place: usize) -> Option<&Size> {
        if let [item] = self.items(place)? { Some(item) } else { None }
    }

    /// A list that older opsets give as an attribute, and newer ones as an input. It is empty if it is left out.
    pub(super) fn list(&self, attribute: &str, place: usize) -> Option<Vec<Size>> {
        match (self.node.attribute(attribute), self.input(place)) {
            (Some(attribute), _) => Some(attribute.integers.iter().map(|&value| value.into()).collect()),
            (None, Some(input)) => input.items.clone(),
            (None, None) => Some(Vec::new()),
        }
    }

    /// The places of its `axes` in an array of this rank.
    pub(super) fn axes(&self, place: usize, rank: usize) -> Option<Vec<usize>> {
        self.list("axes", place)?.iter().map(|axis| place_of(axis.number()?, rank)).collect()
    }

    /// The place of its `axis` in its first input.
    pub(super) fn axis(&self, default: i64) -> Option<usize> {
        place_of(self.node.integer("axis").unwrap_or(default), self.shape(0)?.len())
    }
}
