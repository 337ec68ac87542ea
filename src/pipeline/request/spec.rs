//! The description of one array of a pipeline's requests or results.

use crate::base::layout::{Element, ElementType};
use crate::error::{Result, bail};
use std::fmt;
use std::ops::RangeInclusive;

/// One axis of a declared array.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Axis {
    /// It always has this size.
    Fixed {
        /// The size.
        size: usize,
    },
    /// Its size varies between requests, and is the same wherever the name stands in one.
    Named {
        /// The name.
        name: String,
    },
}

impl From<usize> for Axis {
    fn from(size: usize) -> Self {
        Self::Fixed { size }
    }
}

impl From<&str> for Axis {
    fn from(name: &str) -> Self {
        Self::Named { name: name.to_owned() }
    }
}

impl Axis {
    pub(crate) fn name(&self) -> Option<&str> {
        match self {
            Self::Fixed { .. } => None,
            Self::Named { name } => Some(name),
        }
    }
}

impl fmt::Display for Axis {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Fixed { size } => size.fmt(f),
            Self::Named { name } => name.fmt(f),
        }
    }
}

/// The integers that an input may hold, both ends included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ValueRange {
    /// The lowest value allowed.
    pub lowest: i64,
    /// The highest value allowed.
    pub highest: i64,
}

impl ValueRange {
    pub(crate) fn span(self) -> u64 {
        self.highest.abs_diff(self.lowest)
    }

    /// The place and value of the first of these integers that lies outside.
    fn first_outside<T: Element + Into<i128> + TryFrom<i64> + Ord>(self, bytes: &[u8]) -> Option<(usize, i128)> {
        let (Ok(lowest), Ok(highest)) = (T::try_from(self.lowest), T::try_from(self.highest)) else {
            unreachable!("a declared range is cut to its type");
        };
        let values = bytes.chunks_exact(size_of::<T>()).map(bytemuck::pod_read_unaligned::<T>);
        let is_outside = |value: &T| (*value < lowest) | (*value > highest);
        // With no early exit, the usual case is vectorised.
        if !values.clone().fold(false, |found, value| found | is_outside(&value)) {
            return None;
        }
        values.enumerate().find(|(_, value)| is_outside(value)).map(|(place, value)| (place, value.into()))
    }
}

/// The name, element type and shape of an input or an output.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ArraySpec {
    /// What requests and errors call it.
    pub name: String,
    /// The type of its elements.
    pub element: ElementType,
    /// Its axes in one request.
    pub shape: Vec<Axis>,
    /// For an input of integers, the values that it may hold.
    pub values: Option<ValueRange>,
    /// Whether a request may leave this input out. It then holds zeros, or the lowest of its values if 0 is not one.
    pub is_optional: bool,
}

impl ArraySpec {
    /// An array of `T`, as in `ArraySpec::of::<f32>("scores", ["tokens".into(), 9.into()])`.
    pub fn of<T: Element>(name: &str, shape: impl IntoIterator<Item = Axis>) -> Self {
        let shape = shape.into_iter().collect();
        Self { name: name.to_owned(), element: T::TYPE, shape, values: None, is_optional: false }
    }

    /// The same, for an input that may hold only these integers.
    #[must_use]
    pub fn with_values(self, values: RangeInclusive<i64>) -> Self {
        Self { values: Some(ValueRange { lowest: *values.start(), highest: *values.end() }), ..self }
    }

    /// The same, for an input that a request may leave out.
    #[must_use]
    pub fn optional(self) -> Self {
        Self { is_optional: true, ..self }
    }

    pub(crate) fn axis_names(&self) -> impl Iterator<Item = &str> {
        self.shape.iter().filter_map(Axis::name)
    }

    pub(crate) fn starts_with(&self, axis: Option<&str>) -> bool {
        axis.is_some() && self.shape.first().and_then(Axis::name) == axis
    }

    /// Cuts `values` to what the element type can hold.
    pub(crate) fn fit_values_to_type(&mut self) -> Result<()> {
        let Some(values) = &mut self.values else { return Ok(()) };
        let (lowest, highest) = match self.element {
            ElementType::Int8 => (i8::MIN.into(), i8::MAX.into()),
            ElementType::Uint8 => (0, u8::MAX.into()),
            ElementType::Int16 => (i16::MIN.into(), i16::MAX.into()),
            ElementType::Uint16 => (0, u16::MAX.into()),
            ElementType::Int32 => (i32::MIN.into(), i32::MAX.into()),
            ElementType::Uint32 => (0, u32::MAX.into()),
            ElementType::Int64 => (i64::MIN, i64::MAX),
            ElementType::Uint64 => (0, i64::MAX),
            other => bail!(InvalidArgument, "`{}` is {other}, and only integers can have `values`", self.name),
        };
        values.lowest = values.lowest.max(lowest);
        values.highest = values.highest.min(highest);
        if values.lowest > values.highest {
            bail!(InvalidArgument, "the `values` of `{}` hold no {}", self.name, self.element);
        }
        Ok(())
    }

    /// What spare rows and inputs that are left out hold, if that is not 0.
    pub(crate) fn filler(&self) -> Option<i64> {
        let values = self.values?;
        if (values.lowest..=values.highest).contains(&0) { None } else { Some(values.lowest) }
    }

    pub(crate) fn check_values(&self, bytes: &[u8]) -> Result<()> {
        let Some(values) = self.values else { return Ok(()) };
        let outside = match self.element {
            ElementType::Int8 => values.first_outside::<i8>(bytes),
            ElementType::Uint8 => values.first_outside::<u8>(bytes),
            ElementType::Int16 => values.first_outside::<i16>(bytes),
            ElementType::Uint16 => values.first_outside::<u16>(bytes),
            ElementType::Int32 => values.first_outside::<i32>(bytes),
            ElementType::Uint32 => values.first_outside::<u32>(bytes),
            ElementType::Int64 => values.first_outside::<i64>(bytes),
            _ => values.first_outside::<u64>(bytes),
        };
        if let Some((place, value)) = outside {
            let ValueRange { lowest, highest } = values;
            bail!(
                InvalidArgument,
                "input `{}` holds {value} at element {place}, but its values must be from {lowest} to {highest}",
                self.name
            );
        }
        Ok(())
    }
}

/// As in `int32[tokens, 9]`.
impl fmt::Display for ArraySpec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let axes: Vec<_> = self.shape.iter().map(Axis::to_string).collect();
        write!(f, "{}[{}]", self.element, axes.join(", "))
    }
}
