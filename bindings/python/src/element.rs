//! Element types, as NumPy, the buffer protocol and DLPack spell them.

use cushare::{ElementType, Layout};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyString;

use crate::convert::{Bad, FromPy};
use crate::{interpreter, values};

#[derive(Clone, Copy, PartialEq)]
pub struct Element {
    pub ty: ElementType,
    pub name: &'static str,
    /// NumPy's letter for its kind. It has none for bfloat16.
    pub kind: Option<char>,
    pub dlpack_code: u8,
    pub size: usize,
}

const fn element(ty: ElementType, name: &'static str, kind: char, dlpack_code: u8, size: usize) -> Element {
    Element { ty, name, kind: Some(kind), dlpack_code, size }
}

static ALL: [Element; 15] = [
    element(ElementType::Float32, "float32", 'f', 2, 4),
    element(ElementType::Int32, "int32", 'i', 0, 4),
    element(ElementType::Int64, "int64", 'i', 0, 8),
    element(ElementType::Uint8, "uint8", 'u', 1, 1),
    element(ElementType::Float16, "float16", 'f', 2, 2),
    element(ElementType::Float64, "float64", 'f', 2, 8),
    element(ElementType::Int8, "int8", 'i', 0, 1),
    element(ElementType::Int16, "int16", 'i', 0, 2),
    element(ElementType::Uint16, "uint16", 'u', 1, 2),
    element(ElementType::Uint32, "uint32", 'u', 1, 4),
    element(ElementType::Uint64, "uint64", 'u', 1, 8),
    element(ElementType::Bool, "bool", 'b', 6, 1),
    element(ElementType::Complex64, "complex64", 'c', 5, 8),
    element(ElementType::Complex128, "complex128", 'c', 5, 16),
    Element { ty: ElementType::Bfloat16, name: "bfloat16", kind: None, dlpack_code: 4, size: 2 },
];

pub const FOREIGN_ORDER: &str = "has a foreign byte order: convert it with .astype(array.dtype.newbyteorder('='))";

impl Element {
    pub fn of(ty: ElementType) -> &'static Self {
        ALL.iter().find(|element| element.ty == ty).expect("the table has every element type")
    }

    /// There is none for bfloat16.
    pub fn numpy_dtype(&self, py: Python<'_>) -> PyResult<Option<&'static Py<PyAny>>> {
        static DTYPES: [PyOnceLock<Py<PyAny>>; ALL.len()] = [const { PyOnceLock::new() }; ALL.len()];
        if self.kind.is_none() {
            return Ok(None);
        }
        let make = || interpreter::call_in(py, "numpy", "dtype", (self.name,)).map(Bound::unbind);
        DTYPES[self.ty as usize].get_or_try_init(py, make).map(Some)
    }

    pub fn of_kind(kind: char, size: usize) -> Option<&'static Self> {
        ALL.iter().find(|element| element.kind == Some(kind) && element.size == size)
    }

    pub fn of_dlpack(code: u8, size: usize) -> Option<&'static Self> {
        ALL.iter().find(|element| element.dlpack_code == code && element.size == size)
    }

    /// Reads a format of the `struct` module. There is no element for plain data of another kind, such as a struct.
    pub fn of_format(format: &[u8], size: usize) -> Result<Option<&'static Self>, Bad> {
        let kind = match format {
            [b'@' | b'=' | b'<', rest @ ..] => return Self::of_format(rest, size),
            [b'?'] => 'b',
            [b'b' | b'h' | b'i' | b'l' | b'q' | b'n'] => 'i',
            [b'B' | b'H' | b'I' | b'L' | b'Q' | b'N' | b'P' | b'c'] => 'u',
            [b'e' | b'f' | b'd'] => 'f',
            [b'Z', b'f' | b'd'] => 'c',
            _ => {
                // The names of a struct's fields stand between colons.
                let mut codes = format.split(|&code| code == b':').step_by(2).flatten();
                return match codes.find(|code| b">!O".contains(code)) {
                    Some(b'O') => Err(Bad::says("holds Python objects: convert it to a numeric dtype")),
                    Some(_) => Err(Bad::says(FOREIGN_ORDER)),
                    None => Ok(None),
                };
            }
        };
        Ok(Self::of_kind(kind, size))
    }
}

/// From an `ElementType`, a PyTorch dtype, or whatever `numpy.dtype` takes.
impl FromPy for &'static Element {
    fn from_py(value: &Bound<'_, PyAny>) -> Result<Self, Bad> {
        let named = |name: &str| ALL.iter().find(|element| element.name == name.strip_prefix("torch.").unwrap_or(name));
        let text = value.cast::<PyString>().cloned().or_else(|_| value.str())?;
        if let Some(element) = named(text.to_str()?) {
            return Ok(element);
        }
        let unknown = || Bad::expected("a numeric dtype, such as np.float32", value);
        // NumPy reads `None` as float64.
        let dtype = interpreter::call_in(value.py(), "numpy", "dtype", (value,)).ok().filter(|_| !value.is_none());
        let dtype = dtype.ok_or_else(unknown)?;
        if !dtype.getattr("isnative")?.is_truthy()? {
            return Err(Bad::says("has a foreign byte order"));
        }
        named(&String::from_py(&dtype.getattr("name")?)?).ok_or_else(unknown)
    }
}

/// Reads a `cushare.Layout`, whose element may be any spelling of a dtype.
pub fn layout(value: &Bound<'_, PyAny>) -> Result<Layout, Bad> {
    let element: &Element = values::field(value, "Layout", "element")?;
    Ok(Layout { element: element.ty, shape: values::field(value, "Layout", "shape")? })
}
