//! Moving arrays to and from device buffers, and giving a buffer a dtype and a shape.

use cushare::{Buffer, ElementType, Layout};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyTuple};

use crate::convert::{self, Bad, FromPy, Given, ToPy};
use crate::element::Element;
use crate::host::{Readable, Writable};
use crate::{errors, generated, gil};

#[pymethods]
impl generated::Context {
    /// A new device buffer with the values, dtype and shape of `data`, which may be changed as soon as this returns.
    fn upload<'py>(&self, py: Python<'py>, data: Given) -> PyResult<Bound<'py, PyAny>> {
        let mut data: Readable = data.read("Context.upload: `data`")?;
        let layout = data.array.layout();
        let nbytes = data.array.nbytes;
        let upload = || {
            let buffer = self.inner.upload(data.bytes())?;
            layout.map_or(Ok(buffer.clone()), |layout| buffer.with_layout(layout))
        };
        gil::copying(py, nbytes, upload)?.to_py(py)
    }
}

#[pymethods]
impl generated::Buffer {
    /// Waits for its contents, and returns them as bytes, or copies them to the array `out` and returns that.
    ///
    /// The copy is of bytes, in row-major order. `out` must be the same size, and its dtype is not looked at.
    #[pyo3(signature = (out = None))]
    fn download<'py>(&self, py: Python<'py>, out: Option<Bound<'py, PyAny>>) -> PyResult<Bound<'py, PyAny>> {
        let Some(out) = out else {
            let read = |bytes: &mut [u8]| gil::release(py, || self.inner.read(bytes));
            return Ok(PyBytes::new_with(py, self.inner.nbytes(), read)?.into_any());
        };
        let mut target: Writable = convert::read(&out, "Buffer.download: `out`")?;
        // SAFETY: the call has no other array.
        gil::release(py, || self.inner.read(unsafe { target.bytes_mut() }).inspect(|()| target.finish()))?;
        Ok(out)
    }

    /// A view with a dtype and a shape, which must cover it exactly. One extent may be -1, and no shape means flat.
    #[pyo3(signature = (dtype, shape = Given::MISSING), text_signature = "($self, dtype, shape=None)")]
    fn view<'py>(&self, py: Python<'py>, dtype: Given, shape: Given) -> PyResult<Bound<'py, PyAny>> {
        let layout = covering(py, "Buffer.view", self.inner.nbytes(), dtype, shape)?;
        gil::hold(py, || self.inner.with_layout(layout))?.to_py(py)
    }

    /// Its shape. A buffer that was given none counts as a row of bytes.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, layout_or_bytes(&self.inner).shape)
    }
}

pub fn layout_or_bytes(buffer: &Buffer) -> Layout {
    buffer.layout().unwrap_or_else(|| Layout::of::<u8>(&[buffer.nbytes()]))
}

/// A shape as NumPy takes it: a number or a sequence, in which -1 stands for what is left.
struct Extents(Vec<Option<usize>>);

impl FromPy for Extents {
    fn from_py(value: &Bound<'_, PyAny>) -> Result<Self, Bad> {
        let numbers = value.extract().map_or_else(|_| Vec::<isize>::from_py(value), |number| Ok(vec![number]))?;
        if numbers.iter().any(|&number| number < -1) || numbers.iter().filter(|&&number| number == -1).count() > 1 {
            return Err(Bad::expected("a shape with no negative extent but a single -1", value));
        }
        Ok(Self(numbers.into_iter().map(|number| number.try_into().ok()).collect()))
    }
}

/// The layout that the arguments of a `view` method give to `nbytes`.
pub fn covering(py: Python<'_>, call: &str, nbytes: usize, dtype: Given, shape: Given) -> PyResult<Layout> {
    let element = dtype.read_or(&format!("{call}: `dtype`"), Element::of(ElementType::Uint8))?;
    let extents = shape.read_or(&format!("{call}: `shape`"), None)?.map_or(vec![None], |Extents(extents)| extents);
    let known = extents.iter().flatten().fold(element.size, |size, &extent| size.saturating_mul(extent));
    let shape = extents.iter().map(|extent| extent.unwrap_or(nbytes / known.max(1))).collect();
    let layout = Layout { element: element.ty, shape };
    match gil::hold_plain(py, || layout.nbytes())? {
        covered if covered == nbytes => Ok(layout),
        covered => {
            Err(errors::invalid(py, format!("{call}: {layout} takes {covered} bytes, but the buffer has {nbytes}")))
        }
    }
}
