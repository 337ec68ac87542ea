//! Other libraries' GPU arrays and streams, as ours.
//!
//! With DLPack the producer makes our stream wait for its work. With `__cuda_array_interface__` it names its stream,
//! we do the waiting, and that stream must in turn wait for what we enqueue. We do the latter for PyTorch too. A
//! capturing stream can do neither, and relies on the direct run that comes before a capture.

use std::sync::Arc;

use cushare::{Buffer, Context, Stream};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::array::Array;
use crate::convert::{self, Bad, FromPy, ToPy};
use crate::dlpack::{self, Access, Device};
use crate::element::{Element, FOREIGN_ORDER};
use crate::{errors, generated, gil, interpreter, task_streams};

pub const NEIGHBOURS: &str = "cushare._neighbours";

/// The streams on which a launch's foreign arrays will next be used, each with the stream of the launch.
#[derive(Default)]
pub struct Producers(Vec<(Arc<Stream>, Arc<Stream>)>);

impl Producers {
    /// Keeps one array's library from using it before the work that we have enqueued on it.
    pub fn hand_back(&self, array: &Buffer) -> cushare::Result<()> {
        if self.0.is_empty() {
            // With DLPack alone there is no stream of theirs to hold back.
            return array.context()?.current_stream()?.synchronize();
        }
        self.follow_our_work()
    }

    #[inline]
    pub fn follow_our_work(&self) -> cushare::Result<()> {
        self.0.iter().try_for_each(|(theirs, ours)| theirs.wait_stream(ours))
    }
}

/// A buffer over another library's array, ready on the current stream. There is none if it is not a GPU array.
pub fn borrow(
    context: &Context,
    value: &Bound<'_, PyAny>,
    producers: Option<&mut Producers>,
) -> Result<Option<Arc<Buffer>>, Bad> {
    let py = value.py();
    // Producers record their events in the current context.
    let (_inside, ours, capturing) = gil::hold(py, || {
        let ours = context.current_stream()?;
        Ok((context.enter()?, ours.clone(), ours.is_capturing()?))
    })?;
    let (array, owner, wait_for) = match dlpack::device_of(value)? {
        Some(device) if device.is_host() => return Ok(None),
        Some(device) => {
            check_device(py, device, context)?;
            let stream = if capturing { -1 } else { gil::hold(py, || ours.handle())? as isize };
            dlpack::take(value, Some(stream), Access::InPlace).map(|(array, capsule)| (array, capsule, None))?
        }
        None => match interpreter::attribute(value, "__cuda_array_interface__")? {
            Some(interface) => {
                read_interface(&interface).map(|(array, stream)| (array, value.clone().unbind(), stream))?
            }
            None => return Ok(None),
        },
    };
    if array.strides.is_some() {
        return Err(Bad::says("is a GPU array that is not contiguous in row-major order: pass a contiguous copy"));
    }
    // A lane's next request waits for nobody, so its body hands nothing back.
    if let Some(producers) = producers
        && !capturing
        && !task_streams::in_body()
    {
        let handle = interpreter::call_in(py, NEIGHBOURS, "stream_of", (value, context.device()))?;
        if let Some(handle) = Option::<usize>::from_py(&handle)? {
            // SAFETY: it is the current stream of the array's library, which lasts for the call that was given the array.
            let theirs = gil::hold(py, || unsafe { context.stream_from_raw(handle) })?;
            if producers.0.iter().all(|(known, _)| *known != theirs) {
                producers.0.push((theirs, ours.clone()));
            }
        }
    }
    let buffer = gil::hold(py, || {
        if let Some(handle) = wait_for
            && !capturing
        {
            // SAFETY: the array interface demands that the stream which it names lives as long as the array.
            ours.wait_stream(&*unsafe { context.stream_from_raw(handle) }?)?;
        }
        // SAFETY: the producer's word that this is device memory, for as long as the owner lives. Dropped without the
        // GIL, the owner goes on PyO3's list of references to release at the next call.
        let buffer = unsafe { context.borrow_buffer(array.address, array.nbytes, false, Box::new(owner)) }?;
        // Counted as a write on our stream, so that our other streams wait for the producer too.
        buffer.use_on(&ours)?;
        let buffer = array.layout().map_or(Ok(buffer.clone()), |layout| buffer.with_layout(layout))?;
        if array.readonly { buffer.readonly() } else { Ok(buffer) }
    })?;
    Ok(Some(buffer))
}

fn check_device(py: Python<'_>, device: Device, context: &Context) -> Result<(), Bad> {
    match device.kind {
        Device::CUDA if device.index != context.device() => {
            let message = format!("the array is on device {}, so it cannot be used in {context:?}", device.index);
            Err(errors::named(py, "WrongContextError", message).into())
        }
        Device::CUDA | Device::MANAGED => Ok(()),
        kind => Err(Bad::says(format!("is not on a CUDA device: its DLPack device type is {kind}"))),
    }
}

/// Reads `__cuda_array_interface__`, and gives the stream to wait for.
fn read_interface(interface: &Bound<'_, PyAny>) -> Result<(Array, Option<usize>), Bad> {
    fn entry<T: FromPy>(interface: &Bound<'_, PyDict>, key: &str) -> Result<T, Bad> {
        let value = interface.get_item(key)?.unwrap_or_else(|| interface.py().None().into_bound(interface.py()));
        T::from_py(&value).map_err(|bad| bad.within(&format!("has a `{key}` that")))
    }
    let interface = interface.cast::<PyDict>().map_err(|_| Bad::says("has an array interface that is not a dict"))?;
    if interface.get_item("mask")?.is_some_and(|mask| !mask.is_none()) {
        return Err(Bad::says("has a mask, which a kernel would not see"));
    }
    let (address, readonly): (usize, bool) = interface.as_any().get_item("data")?.extract()?;
    let typestr: String = entry(interface, "typestr")?;
    let mut letters = typestr.chars();
    let item = match (letters.next(), letters.next(), letters.as_str().parse()) {
        (Some('>'), _, Ok(2..)) => return Err(Bad::says(FOREIGN_ORDER)),
        (_, Some(kind @ ('b' | 'i' | 'u' | 'f' | 'c' | 'V')), Ok(size)) => (Element::of_kind(kind, size), size),
        _ => return Err(Bad::says(format!("has the typestr `{typestr}`, which is not plain data"))),
    };
    let stream = entry(interface, "stream")?;
    if stream == Some(0) {
        return Err(Bad::says("names stream 0, which the array interface forbids: 1 is the legacy default stream"));
    }
    let shape: Vec<_> = entry(interface, "shape")?;
    let strides: Option<Vec<_>> = entry(interface, "strides")?;
    Ok((Array::new(address, item, shape.into(), strides.map(Into::into), readonly)?, stream))
}

#[pymethods]
impl generated::Context {
    /// Another library's contiguous GPU array as a buffer, with no copy, through DLPack or `__cuda_array_interface__`.
    ///
    /// The buffer keeps the array alive, and comes after the work that its library has enqueued so far. Call `use_on`
    /// with that library's stream before it uses the array again.
    fn borrow_array<'py>(&self, array: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        let missing = || Bad::expected("a GPU array (upload an array in host memory instead)", array);
        let buffer = borrow(&self.inner, array, None).and_then(|buffer| buffer.ok_or_else(missing));
        buffer.map_err(|bad| bad.at(array.py(), "Context.borrow_array: `array`"))?.to_py(array.py())
    }

    /// Another library's stream in this context, or its raw handle. 0 and 1 name the legacy default stream.
    ///
    /// It is touched only during calls that name it or find it current, so its owner may destroy it after those.
    fn borrow_stream<'py>(&self, handle: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        let py = handle.py();
        let handle = interpreter::call_in(py, NEIGHBOURS, "stream_handle", (handle,))?;
        let handle = convert::read(&handle, "Context.borrow_stream: `handle`")?;
        // SAFETY: the Python caller's word, on the terms above.
        gil::hold(py, || unsafe { self.inner.stream_from_raw(handle) })?.to_py(py)
    }
}
