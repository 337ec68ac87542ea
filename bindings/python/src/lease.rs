//! A leased lane's inputs and outputs, as arrays of the layouts that it was acquired for.

use std::sync::OnceLock;

use cushare::{ElementType, Layout, Signature};
use pyo3::prelude::*;
use pyo3::{PyTraverseError, PyVisit};

use crate::array::Array;
use crate::convert::{Given, ToPy};
use crate::generated::{Lease, Pipeline};
use crate::host::{Readable, Writable};
use crate::{errors, gil, pinned, task_streams};

/// A lease's signature, and its pipeline: the collector would otherwise clear a body that the lease can still call.
pub type Held = OnceLock<(Signature, Py<Pipeline>)>;

pub struct Acquired {
    pub lease: cushare::Lease,
    pub signature: Signature,
    pub pipeline: Py<Pipeline>,
}

impl ToPy for Acquired {
    fn to_py(self, py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
        if task_streams::is_in_event_loop(py)? {
            gil::hold_plain(py, || cushare::ffi::tie_to_event_loop(&self.lease))?;
        }
        let lease = Lease { inner: self.lease.into(), state: (self.signature, self.pipeline).into() };
        Ok(Bound::new(py, lease)?.into_any())
    }
}

/// Plain bytes stand for any layout of their size, which the core checks, as it does the index.
fn require_layout(py: Python<'_>, place: &str, array: &Array, wanted: Option<&Layout>) -> PyResult<()> {
    let given = array.layout().filter(|given| given.element != ElementType::Uint8 || given.shape.len() != 1);
    match given.as_ref().zip(wanted).filter(|(given, wanted)| given != wanted) {
        None => Ok(()),
        Some((given, wanted)) => {
            Err(errors::invalid(py, format!("{place} is {given}, but the lane was acquired for {wanted}")))
        }
    }
}

impl Lease {
    fn signature(&self) -> &Signature {
        &self.state.get().expect("every lease is made from an `Acquired`").0
    }
}

#[pymethods]
impl Lease {
    /// Pinned memory for an input as a NumPy array, to fill before each `submit`. It starts as zeros.
    #[pyo3(signature = (index = Given::MISSING), text_signature = "($self, index=0)")]
    fn input<'py>(&self, py: Python<'py>, index: Given) -> PyResult<Bound<'py, PyAny>> {
        let index = index.read_or("Lease.input: `index`", 0)?;
        pinned::as_array(&gil::hold(py, || self.inner.pinned_input(index))?.to_py(py)?, &self.signature().inputs[index])
    }

    /// Waits for an output, and gives it as a NumPy array in pinned memory.
    #[pyo3(signature = (index = Given::MISSING), text_signature = "($self, index=0)")]
    fn output<'py>(&self, py: Python<'py>, index: Given) -> PyResult<Bound<'py, PyAny>> {
        let index = index.read_or("Lease.output: `index`", 0)?;
        pinned::as_array(
            &gil::hold(py, || self.inner.pinned_output(index))?.to_py(py)?,
            &self.signature().outputs[index],
        )
    }

    /// Copies `data`, an array of the input's dtype and shape or its bytes, to the lane's pinned memory.
    fn write_input(&self, py: Python<'_>, index: Given, data: Given) -> PyResult<()> {
        let index = index.read::<usize>("Lease.write_input: `index`")?;
        let place = "Lease.write_input: `data`";
        let mut data: Readable = data.read(place)?;
        require_layout(py, place, data.as_ref(), self.signature().inputs.get(index))?;
        gil::copying(py, data.array.nbytes, || self.inner.write_input(index, data.bytes()))
    }

    /// Waits for an output, and copies it to `out`, an array of its dtype and shape or room for its bytes.
    fn read_output(&self, py: Python<'_>, index: Given, out: Given) -> PyResult<()> {
        let index = index.read::<usize>("Lease.read_output: `index`")?;
        let place = "Lease.read_output: `out`";
        let mut out: Writable = out.read(place)?;
        require_layout(py, place, out.as_ref(), self.signature().outputs.get(index))?;
        gil::copying(py, out.as_ref().nbytes, || {
            // SAFETY: the call has no other array.
            self.inner.read_output(index, unsafe { out.bytes_mut() })?;
            out.finish();
            Ok(())
        })
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(self.state.get().map(|(_, pipeline)| pipeline))
    }
}
