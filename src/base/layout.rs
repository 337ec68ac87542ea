//! Element types and array shapes.

use crate::error::{CudaError, Result, bail};
use std::fmt;

const MAX_RANK: usize = 64;

/// The type of an array's elements, in the machine's byte order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum ElementType {
    Bool,
    Int8,
    Uint8,
    Int16,
    Uint16,
    Int32,
    Uint32,
    Int64,
    Uint64,
    Float16,
    Bfloat16,
    Float32,
    Float64,
    Complex64,
    Complex128,
}

impl ElementType {
    /// The size of one element in bytes.
    pub fn size(self) -> usize {
        match self {
            Self::Bool | Self::Int8 | Self::Uint8 => 1,
            Self::Int16 | Self::Uint16 | Self::Float16 | Self::Bfloat16 => 2,
            Self::Int32 | Self::Uint32 | Self::Float32 => 4,
            Self::Int64 | Self::Uint64 | Self::Float64 | Self::Complex64 => 8,
            Self::Complex128 => 16,
        }
    }

    pub(crate) fn is_float(self) -> bool {
        matches!(
            self,
            Self::Float16 | Self::Bfloat16 | Self::Float32 | Self::Float64 | Self::Complex64 | Self::Complex128
        )
    }
}

/// As in `float32`.
impl fmt::Display for ElementType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// A Rust type that has an [`ElementType`].
pub trait Element: bytemuck::Pod {
    /// The element type that it stands for.
    const TYPE: ElementType;
}

macro_rules! elements {
    ($($rust:ty => $element:ident),*) => {
        $(impl Element for $rust { const TYPE: ElementType = ElementType::$element; })*
    };
}
elements!(i8 => Int8, u8 => Uint8, i16 => Int16, u16 => Uint16, i32 => Int32, u32 => Uint32, i64 => Int64);
elements!(u64 => Uint64, f32 => Float32, f64 => Float64);

/// The element type and shape of a dense, row-major array.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    /// The type of its elements.
    pub element: ElementType,
    /// Its extent along each axis.
    pub shape: Vec<usize>,
}

/// As in `float32[3, 128]`.
impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}{:?}", self.element, self.shape)
    }
}

impl Layout {
    /// An array of `T` with this shape.
    pub fn of<T: Element>(shape: &[usize]) -> Self {
        Self { element: T::TYPE, shape: shape.to_vec() }
    }

    /// Its size in bytes. It fails if that overflows, or if there are more than 64 axes.
    pub fn nbytes(&self) -> Result<usize> {
        if self.shape.len() > MAX_RANK {
            bail!(TooLarge, "a shape has {} axes, and the limit is {MAX_RANK}", self.shape.len());
        }
        let nbytes = self.shape.iter().try_fold(self.element.size(), |size, &extent| size.checked_mul(extent));
        nbytes.filter(|&size| isize::try_from(size).is_ok()).ok_or_else(|| {
            CudaError::TooLarge(format!("the size of a {:?} array of shape {:?} overflows", self.element, self.shape))
        })
    }

    /// `rows` of these, one after another.
    pub(crate) fn repeated(&self, rows: usize) -> Self {
        Self { element: self.element, shape: std::iter::once(rows).chain(self.shape.iter().copied()).collect() }
    }
}
