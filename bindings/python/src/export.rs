//! Our buffers and streams, as other libraries'.
//!
//! An export holds a handle of its own, so `close` cannot free the memory beneath the consumer. A consumer lets go
//! while its work is still pending, so the free must also wait for that. The core sees to it on streams that it knows
//! will last. Any other may be destroyed by then, so we name one that will not be: see `Export::afterwards`.

use std::collections::BTreeMap;
use std::sync::Arc;

use cushare::ffi::StreamKeeper;
use cushare::{Buffer, CudaError, Result};
use parking_lot::Mutex;
use pyo3::exceptions::{PyAttributeError, PyBufferError};
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyDict, PyTuple};
use smallvec::SmallVec;

use crate::array::Array;
use crate::convert::Given;
use crate::dlpack::{self, Device};
use crate::element::Element;
use crate::import::NEIGHBOURS;
use crate::{errors, generated, gil, interpreter, memory, task_streams};

const LEGACY_STREAM: usize = 1;

struct Export {
    buffer: Arc<Buffer>,
    /// Streams on which to declare a last use: PyTorch's own, which it never destroys, or the legacy default stream,
    /// which waits for every blocking stream.
    afterwards: SmallVec<[usize; 2]>,
    /// Our streams that `__cuda_array_interface__` has named, by handle. A consumer may wait on one at any later time.
    named_streams: BTreeMap<usize, StreamKeeper>,
}

impl Export {
    fn of(buffer: &Buffer) -> Result<Self> {
        Ok(Self { buffer: buffer.try_clone()?, afterwards: SmallVec::new(), named_streams: BTreeMap::new() })
    }

    fn use_on(&self, handle: usize) -> Result<()> {
        let context = self.buffer.context()?;
        // SAFETY: the consumer has just named the stream, or else it is one that is never destroyed: see `afterwards`.
        let stream = unsafe { context.stream_from_raw(handle) }?;
        match self.buffer.use_on(&stream) {
            // A body may import an array before it moves its library to the lane's stream, where all its work must go.
            Err(CudaError::WrongStream(_)) => self.buffer.use_on(&*context.current_stream()?),
            declared => declared,
        }
    }

    fn remember(&mut self, handle: usize) {
        // A lane's stream lasts, and a use on any other would make the lanes wait for each other.
        if !task_streams::in_body() && !self.afterwards.contains(&handle) {
            self.afterwards.push(handle);
        }
    }
}

impl Drop for Export {
    fn drop(&mut self) {
        for &handle in &self.afterwards {
            // It fails when the context is gone, and then there is no work to wait for.
            let _ = cushare::ffi::outside_body(|| self.use_on(handle));
        }
    }
}

/// What `__cuda_array_interface__` has given out. Its consumers keep the Python object alive, and nothing else.
#[derive(Default)]
pub struct Exports(Mutex<Option<Box<Export>>>);

impl Drop for Exports {
    #[inline]
    fn drop(&mut self) {
        if let Some(export) = self.0.get_mut().take() {
            gil::unknown(|| drop(export));
        }
    }
}

/// PyTorch's current stream if PyTorch is in use, and whether it lasts.
fn torch_stream(py: Python<'_>, device: i32) -> PyResult<Option<(usize, bool)>> {
    interpreter::call_in(py, NEIGHBOURS, "torch_stream", (device,))?.extract()
}

impl generated::Buffer {
    fn describe(&self, py: Python<'_>) -> PyResult<(Array, &'static Element, i32)> {
        let (address, device) = gil::hold_plain(py, || Ok((self.inner.address()?, self.inner.context()?.device())))?;
        let layout = memory::layout_or_bytes(&self.inner);
        let element = Element::of(layout.element);
        let array =
            Array::new(address, (Some(element), element.size), layout.shape.into(), None, self.inner.is_readonly());
        Ok((array.map_err(|bad| bad.at(py, "the buffer"))?, element, device))
    }
}

#[pymethods]
impl generated::Buffer {
    fn __dlpack_device__(&self, py: Python<'_>) -> PyResult<(i32, i32)> {
        gil::hold_plain(py, || Ok((Device::CUDA, self.inner.context()?.device())))
    }

    #[pyo3(
        signature = (*, stream = Given::MISSING, max_version = None, dl_device = None, copy = None),
        text_signature = "($self, *, stream=None, max_version=None, dl_device=None, copy=None)"
    )]
    fn __dlpack__<'py>(
        &self,
        py: Python<'py>,
        stream: Given,
        max_version: Option<(u32, u32)>,
        dl_device: Option<(i32, i32)>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        let (array, _, index) = self.describe(py)?;
        let versioned = max_version.is_some_and(|(major, _)| major >= 1);
        if copy == Some(true) || dl_device.is_some_and(|wanted| wanted != (Device::CUDA, index)) {
            return Err(PyBufferError::new_err(
                "a cushare.Buffer is exported only in place: copy or download it first",
            ));
        }
        if array.readonly && !versioned {
            return Err(PyBufferError::new_err("DLPack before version 1 cannot mark an array as read-only"));
        }
        let consumer = match stream.read_or("Buffer.__dlpack__: `stream`", None::<isize>)? {
            Some(..-1) => return Err(errors::invalid(py, "Buffer.__dlpack__: `stream` must be -1 or more".to_owned())),
            Some(-1) => None,
            None | Some(0) => Some(LEGACY_STREAM),
            Some(handle) => Some(handle as usize),
        };
        let mut export = gil::hold(py, || {
            let export = Export::of(&self.inner)?;
            consumer.map_or(Ok(()), |handle| export.use_on(handle)).map(|()| export)
        })?;
        if let Some(handle) = consumer.filter(|&handle| handle != LEGACY_STREAM) {
            export.remember(if torch_stream(py, index)? == Some((handle, true)) { handle } else { LEGACY_STREAM });
        }
        dlpack::give(py, &array, Device { kind: Device::CUDA, index }, versioned, Box::new(export))
    }

    /// Without this, NumPy would make an array of one Python object.
    #[pyo3(signature = (*_args, **_options), text_signature = "($self, *args, **options)")]
    fn __array__(&self, _args: &Bound<'_, PyTuple>, _options: Option<&Bound<'_, PyDict>>) -> PyResult<()> {
        Err(errors::invalid(_args.py(), "a cushare.Buffer is on the GPU: copy it with download(out=array)".to_owned()))
    }

    #[getter]
    fn __cuda_array_interface__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let (array, element, device) = self.describe(py)?;
        let unknown = || PyAttributeError::new_err(format!("the array interface has no {}: use DLPack", element.name));
        let kind = element.kind.ok_or_else(unknown)?;
        let torch = if task_streams::in_body() { None } else { torch_stream(py, device)? };
        let (mut export, stream) = gil::hold(py, || {
            let mut export = Export::of(&self.inner)?;
            let current = self.inner.context()?.current_stream()?;
            let stream = current.handle()?;
            export.named_streams.insert(stream, StreamKeeper::of(&current)?);
            export.use_on(stream)?;
            // PyTorch does not read the `stream` entry. Its streams belong to the primary context, which ours may not.
            match torch.map(|(handle, _)| export.use_on(handle)) {
                None | Some(Ok(()) | Err(CudaError::WrongContext(_))) => Ok((export, stream)),
                Some(Err(error)) => Err(error),
            }
        })?;
        let mut kept = self.state.0.lock();
        if let Some(earlier) = kept.as_mut() {
            export.afterwards = std::mem::take(&mut earlier.afterwards);
            export.named_streams.append(&mut earlier.named_streams);
        }
        export.remember(LEGACY_STREAM);
        if let Some((handle, true)) = torch {
            export.remember(handle.max(LEGACY_STREAM));
        }
        *kept = Some(Box::new(export));
        drop(kept);

        let interface = PyDict::new(py);
        interface.set_item("version", 3)?;
        interface.set_item("data", (if array.nbytes == 0 { 0 } else { array.address }, array.readonly))?;
        interface.set_item("shape", PyTuple::new(py, array.shape)?)?;
        interface.set_item("strides", py.None())?;
        interface
            .set_item("typestr", format!("{}{kind}{}", if element.size == 1 { '|' } else { '<' }, element.size))?;
        interface.set_item("stream", stream)?;
        Ok(interface)
    }
}

#[pymethods]
impl generated::Stream {
    fn __cuda_stream__(&self, py: Python<'_>) -> PyResult<(u32, usize)> {
        gil::hold_plain(py, || Ok((0, self.inner.handle()?)))
    }
}
