//! Making and reading the values of generated enums and dataclasses.

use pyo3::prelude::*;
use pyo3::types::{PyString, PyTuple};

use crate::classes::class;
use crate::convert::{Bad, FromPy};
use crate::interpreter;

pub fn make<'py, const N: usize>(
    py: Python<'py>,
    name: &str,
    fields: [Bound<'py, PyAny>; N],
) -> PyResult<Bound<'py, PyAny>> {
    interpreter::call_with(&class(py, name)?, &PyTuple::new(py, fields)?, None)
}

pub fn field<T: FromPy>(record: &Bound<'_, PyAny>, class_name: &str, name: &str) -> Result<T, Bad> {
    if !record.is_instance(&class(record.py(), class_name)?)? {
        return Err(Bad::expected(&format!("a cushare.{class_name}"), record));
    }
    T::from_py(&record.getattr(name)?).map_err(|bad| bad.within(&format!("has a `{name}` that")))
}

/// An enum's members are strings, so a plain string with the same text does as well.
pub fn variant<T, const N: usize>(value: &Bound<'_, PyAny>, name: &str, variants: [(&str, T); N]) -> Result<T, Bad> {
    let text = value.cast::<PyString>().ok().and_then(|text| text.to_str().ok());
    let found = variants.into_iter().find(|(spelling, _)| Some(*spelling) == text);
    found.map(|(_, variant)| variant).ok_or_else(|| Bad::expected(&format!("a cushare.{name}"), value))
}
