//! A request's inputs as Python gives them: an array, a tuple or list of arrays, or a dict of them by name.

use std::sync::Arc;

use cushare::{Buffer, Input, Pipeline, Request};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyFloat, PyInt, PyList, PyTuple};
use smallvec::SmallVec;

use crate::convert::{Bad, FromPy};
use crate::element::Element;
use crate::host::{self, Readable};
use crate::import::{self, Producers};
use crate::overlap::Spans;
use crate::{dlpack, errors, generated, gil, interpreter};

/// The core's own limit. Checking it first spares exporting millions of arrays that were passed by mistake.
const MAX_ARRAYS: usize = 64;
pub const NOT_NUMBERS: &str = "must hold numbers: view structs as np.uint8";

pub fn is_listed(value: &Bound<'_, PyAny>) -> bool {
    value.is_instance_of::<PyTuple>() || value.is_instance_of::<PyList>()
}

pub fn is_on_device(value: &Bound<'_, PyAny>) -> Result<bool, Bad> {
    if interpreter::has_buffer_protocol(value) {
        return Ok(false);
    }
    match dlpack::device_of(value)? {
        Some(device) => Ok(!device.is_host()),
        None => Ok(interpreter::attribute(value, "__cuda_array_interface__")?.is_some()),
    }
}

/// Our own buffer, or one over another library's GPU array.
pub fn device_array(
    pipeline: &Pipeline,
    value: &Bound<'_, PyAny>,
    producers: &mut Producers,
) -> Result<Arc<Buffer>, Bad> {
    let buffer = match value.cast::<generated::Buffer>() {
        Ok(ours) => ours.get().inner.clone(),
        Err(_) => {
            let context = gil::hold_plain(value.py(), || pipeline.context())?;
            import::borrow(&context, value, Some(producers))?.ok_or_else(|| Bad::expected("an array", value))?
        }
    };
    if buffer.layout().is_none() {
        return Err(Bad::says("is on the GPU and has no dtype and shape: give it them with .view(dtype, shape)"));
    }
    Ok(buffer)
}

/// Reads each item of a tuple or a list of one request's arrays.
pub fn each_item<'py>(
    items: &Bound<'py, PyAny>,
    mut read: impl FnMut(&Bound<'py, PyAny>) -> Result<(), Bad>,
) -> Result<(), Bad> {
    let count = items.len()?;
    if count > MAX_ARRAYS {
        let message = format!("a request has {count} inputs or outputs, and the limit is {MAX_ARRAYS}: see run_many");
        return Err(errors::named(items.py(), "TooLargeError", message).into());
    }
    for (index, item) in items.try_iter()?.enumerate() {
        read(&item?).map_err(|bad| bad.within(&format!("has an item {index} that")))?;
    }
    Ok(())
}

/// A tokenizer gives its ids as a list, which would be taken for a request with an input for each.
fn refuse_list_of_numbers(pipeline: &Pipeline, items: &Bound<'_, PyAny>) -> Result<(), Bad> {
    // NumPy's numbers are arrays with no axes, so a few of them make a request.
    let is_too_long = items.len()? > MAX_ARRAYS;
    let mut has_items = false;
    for item in items.try_iter()?.take(MAX_ARRAYS) {
        let item = item?;
        let is_plain = item.is_instance_of::<PyInt>() || item.is_exact_instance_of::<PyFloat>();
        if !(is_plain || is_too_long && host::number(&item).is_some()) {
            return Ok(());
        }
        has_items = true;
    }
    if !has_items {
        return Ok(());
    }
    let dtype = match pipeline.inputs().first() {
        Some(spec) => format!("np.{}", Element::of(spec.element).name),
        None => "dtype".to_owned(),
    };
    Err(Bad::says(format!("is a list of numbers, but must be an array: pass np.asarray(values, {dtype})")))
}

enum Source {
    Host(Readable),
    Ours(Arc<Buffer>),
    /// Another library's GPU array, and the streams on which it may next be written.
    Foreign(Arc<Buffer>, Producers),
}

impl Source {
    #[inline]
    fn read(pipeline: &Pipeline, value: &Bound<'_, PyAny>) -> Result<Self, Bad> {
        if is_on_device(value)? {
            let mut producers = Producers::default();
            let buffer = device_array(pipeline, value, &mut producers)?;
            let is_ours = value.is_instance_of::<generated::Buffer>();
            return Ok(if is_ours { Self::Ours(buffer) } else { Self::Foreign(buffer, producers) });
        }
        let array = Readable::from_py(value)?;
        if array.array.element.is_none() {
            return Err(Bad::says(NOT_NUMBERS));
        }
        Ok(Self::Host(array))
    }
}

#[derive(Default)]
pub struct Inputs(SmallVec<[(Option<String>, Source); 1]>);

impl Inputs {
    #[inline]
    pub fn read(pipeline: &Pipeline, value: &Bound<'_, PyAny>) -> Result<Self, Bad> {
        let mut inputs = SmallVec::new();
        if is_listed(value) {
            refuse_list_of_numbers(pipeline, value)?;
            each_item(value, |item| {
                inputs.push((None, Source::read(pipeline, item)?));
                Ok(())
            })?;
        } else if let Ok(by_name) = value.cast::<PyDict>() {
            // A copy, since reading an array can run code that changes the dict.
            for (name, item) in by_name.copy()? {
                let name = String::from_py(&name).map_err(|bad| bad.within("has a key that"))?;
                let source =
                    Source::read(pipeline, &item).map_err(|bad| bad.within(&format!("has a `{name}` that")))?;
                inputs.push((Some(name), source));
            }
        } else {
            inputs.push((None, Source::read(pipeline, value)?));
        }
        Ok(Self(inputs))
    }

    fn host_arrays(&mut self) -> impl Iterator<Item = &mut Readable> {
        self.0.iter_mut().filter_map(|(_, source)| match source {
            Source::Host(array) => Some(array),
            Source::Ours(_) | Source::Foreign(..) => None,
        })
    }

    /// The first extent of the first array.
    pub fn first_extent(&self) -> usize {
        let first = self.0.first().and_then(|(_, source)| match source {
            Source::Host(array) => array.array.shape.first().copied(),
            Source::Ours(buffer) | Source::Foreign(buffer, _) => buffer.layout()?.shape.first().copied(),
        });
        first.unwrap_or(1)
    }

    /// Rust cannot borrow bytes both ways at once, so an input that lies among the outputs is read through a copy.
    pub fn keep_apart(&mut self, py: Python<'_>, outputs: &Spans) -> PyResult<()> {
        self.host_arrays().filter(|input| outputs.reach(&input.array)).try_for_each(|input| input.stage(py))
    }

    /// Call this once the inputs have been copied. Other libraries' later writes to them then come after the copies.
    pub fn hand_back(&self) -> cushare::Result<()> {
        for (_, source) in &self.0 {
            if let Source::Foreign(buffer, producers) = source {
                producers.hand_back(buffer)?;
            }
        }
        Ok(())
    }

    pub fn request(&mut self) -> cushare::Result<Request<'_>> {
        let mut inputs = Vec::with_capacity(self.0.len());
        for (name, source) in &mut self.0 {
            let input = match source {
                Source::Ours(buffer) | Source::Foreign(buffer, _) => Input::on_device(buffer)?,
                Source::Host(array) => {
                    let layout = array.array.layout().expect("it was seen to hold numbers");
                    Input::from_bytes(array.bytes(), layout)
                }
            };
            inputs.push(match name {
                Some(name) => input.named(name.as_str()),
                None => input,
            });
        }
        Ok(Request::new(inputs))
    }
}
