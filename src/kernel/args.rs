//! What a launch is given, and the check of each argument against its parameter.

use super::signature::Kind;
use crate::base::layout::{Element, ElementType};
use crate::memory::{Buffer, PinnedBuffer};
use std::sync::Arc;

/// The extent of a grid or a block. It converts from a number, a pair or a triple.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct Dim3 {
    pub x: i64,
    pub y: i64,
    pub z: i64,
}

macro_rules! extents {
    ($($number:ty),*) => {$(
        impl From<($number, $number, $number)> for Dim3 {
            fn from((x, y, z): ($number, $number, $number)) -> Self {
                let [x, y, z] = [x, y, z].map(|extent| (extent as i128).min(i64::MAX.into()) as i64);
                Self { x, y, z }
            }
        }

        impl From<($number, $number)> for Dim3 {
            fn from((x, y): ($number, $number)) -> Self {
                (x, y, 1).into()
            }
        }

        impl From<$number> for Dim3 {
            fn from(x: $number) -> Self {
                (x, 1, 1).into()
            }
        }
    )*};
}
extents!(i32, u32, usize);

/// One argument of a kernel. The [`args!`](crate::args) macro makes an array of them.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Arg<'a> {
    /// A device buffer's address. The kernel counts as writing it, unless it is a read-only view.
    Device(&'a Buffer),
    /// A pinned buffer's address on the device. The kernel counts as writing it.
    Pinned(&'a PinnedBuffer),
    /// A number of the given type, as its bits in the low bytes.
    Scalar(ElementType, u64),
    /// A whole number of no stated width. It must fit its parameter, which PTX must not show to be something else.
    Integer(i64),
    /// The bytes of a struct that is passed by value.
    Raw(&'a [u8]),
    /// A float of no stated width. It is a `double`, unless PTX shows its parameter to be a `float`.
    Float(f64),
    /// Like [`Self::Raw`], but refused where PTX shows the parameter to be a number or a pointer.
    Record(&'a [u8]),
}

/// Makes a kernel's arguments from references to buffers and from numbers: `args![&buffer, 2.0f32, 7]`.
#[macro_export]
macro_rules! args {
    ($($argument:expr),* $(,)?) => { [$($crate::Arg::from($argument)),*] };
}

impl<T: Element> From<T> for Arg<'_> {
    fn from(value: T) -> Self {
        let mut bits = [0; 8];
        let width = size_of::<T>().min(8);
        bits[..width].copy_from_slice(&bytemuck::bytes_of(&value)[..width]);
        Self::Scalar(T::TYPE, u64::from_le_bytes(bits))
    }
}

macro_rules! buffers {
    ($($variant:ident: $buffer:ty),*) => {$(
        impl<'a> From<&'a $buffer> for Arg<'a> {
            fn from(buffer: &'a $buffer) -> Self {
                Self::$variant(buffer)
            }
        }
    )*};
}
buffers!(Device: Buffer, Device: Arc<Buffer>, Pinned: PinnedBuffer, Pinned: Arc<PinnedBuffer>);

#[derive(Clone, Copy)]
pub(super) struct Parameter {
    pub(super) size: usize,
    pub(super) kind: Kind,
}

impl Parameter {
    #[inline]
    pub(super) fn accepts(self, argument: &Arg) -> bool {
        let Self { size, kind } = self;
        match *argument {
            Arg::Device(_) | Arg::Pinned(_) => size == 8 && matches!(kind, Kind::Integer | Kind::Unknown),
            Arg::Scalar(element, _) => {
                let clashing = if element.is_float() { Kind::Integer } else { Kind::Float };
                size == element.size() && size <= 8 && kind != clashing
            }
            // PTX calls `int` unsigned too, so only the signed range is sure to be read as it was meant.
            Arg::Integer(value) => self.may_be_integer() && matches!(value >> (size * 8 - 1), 0 | -1),
            Arg::Float(value) if size == 4 => kind == Kind::Float && value.is_finite() == (value as f32).is_finite(),
            Arg::Float(_) => size == 8 && kind != Kind::Integer,
            Arg::Raw(bytes) => size == bytes.len(),
            Arg::Record(bytes) => size == bytes.len() && matches!(kind, Kind::Struct | Kind::Unknown),
        }
    }

    #[inline]
    fn may_be_integer(self) -> bool {
        matches!(self.kind, Kind::Integer | Kind::Unknown) && matches!(self.size, 1 | 2 | 4 | 8)
    }

    /// Says why an argument that is accepted may still not be what the kernel takes.
    pub(super) fn doubt(self, kernel: &str, position: usize, argument: &Arg) -> Option<String> {
        let parameter = match self.kind {
            _ if !matches!(argument, Arg::Float(_)) || !self.accepts(argument) => return None,
            Kind::Integer | Kind::Float => return None,
            Kind::Struct => "a struct of 8 bytes",
            Kind::Unknown => "8 bytes of an unknown type",
        };
        Some(format!(
            "kernel `{kernel}` takes {parameter} as argument {position}, and a plain float goes to it as a double: pass \
             np.float64(x) if that is right, or a value of its exact type, such as np.complex64(x) for a pair of floats"
        ))
    }

    /// Says why `argument` was not accepted at `position`, and what to pass.
    #[cold]
    pub(super) fn complain(self, kernel: &str, position: usize, argument: &Arg) -> String {
        let Self { size, kind } = self;
        let (got, is_float) = match *argument {
            Arg::Device(_) | Arg::Pinned(_) => ("a buffer, whose address has 8 bytes".into(), false),
            Arg::Scalar(element, _) => {
                let article = if element.size() == 8 { "an" } else { "a" };
                let noun = if element.is_float() { "float" } else { "integer" };
                (format!("{article} {}-byte {noun}", element.size()), element.is_float())
            }
            Arg::Integer(value) if self.may_be_integer() => {
                (format!("{value}, which does not fit a signed integer of that size"), false)
            }
            Arg::Integer(value) => (format!("the plain integer {value}"), false),
            Arg::Float(value) if size == 4 && kind == Kind::Float => (format!("{value:e}, which is too large"), true),
            Arg::Float(_) => ("an 8-byte float".into(), true),
            Arg::Raw(bytes) => (format!("{} bytes", bytes.len()), false),
            Arg::Record(bytes) => (format!("a struct of {} bytes in host memory", bytes.len()), false),
        };
        let bits = size * 8;
        let (wanted, remedy) = match kind {
            _ if !matches!(size, 1 | 2 | 4 | 8) => ("", "the struct's bytes".into()),
            Kind::Float => (" (a float)", format!("a {bits}-bit float, such as np.float{bits}(x)")),
            Kind::Integer if size == 8 => {
                (" (a pointer or an integer)", "a buffer, or a 64-bit integer such as np.int64(x)".into())
            }
            Kind::Integer => {
                (" (an integer)", format!("a {bits}-bit integer, such as np.int{bits}(x) or np.uint{bits}(x)"))
            }
            Kind::Struct if size == 8 && matches!(argument, Arg::Device(_) | Arg::Pinned(_)) => (
                " (a struct)",
                "the struct by value, such as np.complex64(x) for a float2. If the struct holds a pointer, pass the \
                 address as a number, such as np.uint64(buffer.address), and declare the use with buffer.use_on(stream)"
                    .into(),
            ),
            Kind::Struct | Kind::Unknown => (
                "",
                format!("a value of its exact type, such as np.{}{bits}(x)", if is_float { "float" } else { "int" }),
            ),
        };
        format!("kernel `{kernel}` takes {size} bytes{wanted} as argument {position}, but got {got}: pass {remedy}")
    }
}
