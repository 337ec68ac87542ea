//! `cushare.ArraySpec`, which is plain Python, to and from the core's.

use cushare::{ArraySpec, Axis, ValueRange};
use pyo3::prelude::*;
use pyo3::types::PyString;

use crate::convert::{Bad, FromPy, Given, ToPy};
use crate::element::Element;
use crate::interpreter;

const MODULE: &str = "cushare._spec";

impl FromPy for Axis {
    fn from_py(value: &Bound<'_, PyAny>) -> Result<Self, Bad> {
        if value.is_instance_of::<PyString>() {
            return String::from_py(value).map(|name| Self::Named { name });
        }
        usize::from_py(value).map(|size| Self::Fixed { size })
    }
}

impl ToPy for Axis {
    fn to_py(self, py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
        match self {
            Self::Fixed { size } => size.to_py(py),
            Self::Named { name } => name.to_py(py),
        }
    }
}

impl FromPy for ValueRange {
    fn from_py(range: &Bound<'_, PyAny>) -> Result<Self, Bad> {
        let highest = range.getattr("stop")?.sub(1)?;
        Ok(Self { lowest: i64::from_py(&range.getattr("start")?)?, highest: i64::from_py(&highest)? })
    }
}

impl ToPy for ValueRange {
    fn to_py(self, py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
        interpreter::call_in(py, "builtins", "range", (self.lowest, self.highest.to_py(py)?.add(1)?))
    }
}

impl FromPy for ArraySpec {
    fn from_py(value: &Bound<'_, PyAny>) -> Result<Self, Bad> {
        if !value.is_instance(&interpreter::import(value.py(), MODULE)?.getattr("ArraySpec")?)? {
            return Err(Bad::expected("a cushare.ArraySpec", value));
        }
        Ok(Self {
            name: FromPy::from_py(&value.getattr("name")?)?,
            element: <&Element>::from_py(&value.getattr("dtype")?)?.ty,
            shape: FromPy::from_py(&value.getattr("shape")?).map_err(|bad| bad.within("has a `shape` that"))?,
            values: FromPy::from_py(&value.getattr("values")?)
                .map_err(|bad| bad.within("has an end of `values` that"))?,
            is_optional: FromPy::from_py(&value.getattr("optional")?)?,
        })
    }
}

impl ToPy for ArraySpec {
    fn to_py(self, py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
        let dtype = Element::of(self.element).name;
        let fields = (self.name, dtype, self.shape.to_py(py)?, self.values.to_py(py)?, self.is_optional);
        interpreter::call_in(py, MODULE, "ArraySpec", fields)
    }
}

#[pyfunction]
fn _element_name(dtype: Given) -> PyResult<&'static str> {
    Ok(dtype.read::<&Element>("ArraySpec: `dtype`")?.name)
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.setattr("_element_name", wrap_pyfunction!(_element_name, module)?)
}
