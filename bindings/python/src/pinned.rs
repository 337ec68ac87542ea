//! Pinned memory as NumPy arrays, and through the buffer protocol.
//!
//! Each view owns a handle of its own, so the memory outlives a `close` of the buffer that it came from.

use std::ffi::{c_int, c_void};

use cushare::Layout;
use pyo3::ffi::{self, PyObject};
use pyo3::impl_::pyclass::{PyClassImpl, PyClassItems};
use pyo3::prelude::*;

use crate::convert::Given;
use crate::element::Element;
use crate::generated::PinnedBuffer;
use crate::host::{PyBuffer_FillInfo, RawBuffer};
use crate::{errors, gil, interpreter, memory};

#[pymethods]
impl PinnedBuffer {
    /// Waits until the GPU has finished with it, and gives a NumPy array over it that keeps the memory alive.
    ///
    /// The array knows nothing of later GPU work: call `synchronize` before you use it again after such work.
    #[pyo3(signature = (dtype = Given::MISSING, shape = Given::MISSING), text_signature = "($self, dtype='uint8', shape=None)")]
    fn view<'py>(this: &Bound<'py, Self>, dtype: Given, shape: Given) -> PyResult<Bound<'py, PyAny>> {
        as_array(this, &memory::covering(this.py(), "PinnedBuffer.view", this.get().inner.nbytes(), dtype, shape)?)
    }
}

/// `layout` must cover the buffer exactly.
pub fn as_array<'py>(pinned: &Bound<'py, PyAny>, layout: &Layout) -> PyResult<Bound<'py, PyAny>> {
    let py = pinned.py();
    let element = Element::of(layout.element);
    if element.kind.is_none() {
        let remedy = "view the pinned memory as uint16, or use torch.frombuffer";
        return Err(errors::invalid(py, format!("NumPy has no {}: {remedy}", element.name)));
    }
    let bytes = py.get_type::<pyo3::types::PyMemoryView>().call1((pinned,))?;
    interpreter::call_in(py, "numpy", "frombuffer", (bytes, element.name))?.call_method1("reshape", (&layout.shape,))
}

/// # Safety
/// `view` points to a struct that this call may fill.
unsafe fn fill_view(this: &Bound<'_, PinnedBuffer>, view: *mut RawBuffer, flags: c_int) -> PyResult<()> {
    let py = this.py();
    let inner = &this.get().inner;
    let (handle, address) = gil::hold(py, || {
        let handle = inner.try_clone()?;
        handle.synchronize()?;
        handle.address().map(|address| (handle, address))
    })?;
    let owner = Bound::new(py, PinnedBuffer::wrap(handle))?;
    // SAFETY: `view` is the caller's struct to fill. It takes a reference to the owner, which keeps the memory alive.
    match unsafe { PyBuffer_FillInfo(view, owner.as_ptr(), address as *mut c_void, inner.nbytes() as isize, 0, flags) }
    {
        0 => Ok(()),
        _ => Err(PyErr::fetch(py)),
    }
}

unsafe extern "C" fn get_buffer(this: *mut PyObject, view: *mut RawBuffer, flags: c_int) -> c_int {
    Python::attach(|py| {
        // SAFETY: this is a slot of `PinnedBuffer`, so Python passes a live object of that type.
        let this = unsafe { Bound::from_borrowed_ptr(py, this).cast_into_unchecked() };
        // SAFETY: Python passes the struct that it wants filled.
        match unsafe { fill_view(&this, view, flags) } {
            Ok(()) => 0,
            Err(error) => {
                error.restore(py);
                -1
            }
        }
    })
}

/// Without this slot, `numpy.frombuffer` lets go of the export at once and keeps only the buffer, which can be closed.
unsafe extern "C" fn release_buffer(_this: *mut PyObject, _view: *mut RawBuffer) {}

// PyO3 accepts `__getbuffer__` only in a wheel for Python 3.11 and later. This is what it would expand to.
pyo3::inventory::submit! {
    type Inventory = <PinnedBuffer as PyClassImpl>::Inventory;
    Inventory::new(PyClassItems {
        methods: &[],
        slots: &[
            ffi::PyType_Slot { slot: ffi::Py_bf_getbuffer, pfunc: get_buffer as *mut c_void },
            ffi::PyType_Slot { slot: ffi::Py_bf_releasebuffer, pfunc: release_buffer as *mut c_void },
        ],
    })
}
