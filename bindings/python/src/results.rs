//! A request's results as Python gets them: in the arrays of `out`, or in new ones.

use std::sync::Arc;

use cushare::{Buffer, Layout, Output, Pipeline};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyTuple};
use smallvec::SmallVec;

use crate::array::Array;
use crate::convert::{Bad, FromPy, ToPy};
use crate::element::Element;
use crate::host::Writable;
use crate::import::Producers;
use crate::inputs::{self, NOT_NUMBERS};
use crate::overlap::{self, Spans};
use crate::{errors, generated, gil, interpreter};

enum Place {
    Host(Writable),
    Ours(Arc<Buffer>),
    /// Another library's GPU array, and the streams that must wait for our write.
    Foreign(Arc<Buffer>, Producers),
}

/// One array of `out`.
pub struct Target {
    object: Py<PyAny>,
    place: Place,
    layout: Layout,
}

impl Target {
    #[inline]
    fn read(pipeline: &Pipeline, value: &Bound<'_, PyAny>) -> Result<Self, Bad> {
        let object = value.clone().unbind();
        if !inputs::is_on_device(value)? {
            let array = Writable::from_py(value)?;
            let layout = array.as_ref().layout().ok_or_else(|| Bad::says(NOT_NUMBERS))?;
            return Ok(Self { object, place: Place::Host(array), layout });
        }
        let mut producers = Producers::default();
        let buffer = inputs::device_array(pipeline, value, &mut producers)?;
        if buffer.is_readonly() {
            return Err(Bad::says("is read-only: pass a writable array"));
        }
        let layout = buffer.layout().expect("it was seen to have one");
        let is_ours = value.is_instance_of::<generated::Buffer>();
        Ok(Self {
            object,
            place: if is_ours { Place::Ours(buffer) } else { Place::Foreign(buffer, producers) },
            layout,
        })
    }

    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    pub fn host_array(&self) -> Option<&Array> {
        match &self.place {
            Place::Host(array) => Some(array.as_ref()),
            Place::Ours(_) | Place::Foreign(..) => None,
        }
    }

    /// # Safety
    /// As for `Writable::bytes_mut`.
    pub unsafe fn host_bytes(&mut self) -> Option<&mut [u8]> {
        match &mut self.place {
            // SAFETY: the caller's word.
            Place::Host(array) => Some(unsafe { array.bytes_mut() }),
            Place::Ours(_) | Place::Foreign(..) => None,
        }
    }

    /// After `host_bytes` has been filled.
    pub fn finish(&mut self) {
        if let Place::Host(array) = &mut self.place {
            array.finish();
        }
    }

    /// Finds its memory again after an `await`. DLPack does not stop a library from moving an array meanwhile.
    pub fn locate_again(&mut self, py: Python<'_>, pipeline: &Pipeline, place: &str) -> PyResult<()> {
        if matches!(&self.place, Place::Ours(_))
            || matches!(&self.place, Place::Host(array) if array.is_held_in_place())
        {
            return Ok(());
        }
        let now = Self::read(pipeline, self.object.bind(py)).map_err(|bad| bad.at(py, place))?;
        if now.layout != self.layout {
            let complaint = format!("{place} was {}, and became {} while the request ran", self.layout, now.layout);
            return Err(errors::invalid(py, complaint));
        }
        *self = now;
        Ok(())
    }

    /// Fills it with these results, end to end. Their sizes have been checked.
    pub fn write<'a>(&mut self, results: impl Iterator<Item = &'a Output>) -> cushare::Result<()> {
        let mut start = 0;
        for result in results {
            let nbytes = result.layout().nbytes()?;
            match &mut self.place {
                Place::Host(array) => {
                    // SAFETY: the request has ended, so its inputs are no longer read, and a result is the SDK's own.
                    let room = &mut unsafe { array.bytes_mut() }[start..][..nbytes];
                    match result.bytes() {
                        Ok(bytes) => room.copy_from_slice(bytes),
                        Err(_) => result.buffer()?.read(room)?,
                    }
                }
                Place::Ours(buffer) | Place::Foreign(buffer, _) => {
                    buffer.slice(start, nbytes)?.copy_from(&*result.buffer()?)?;
                }
            }
            start += nbytes;
        }
        self.finish();
        match &self.place {
            Place::Foreign(buffer, producers) => producers.hand_back(buffer),
            Place::Host(_) | Place::Ours(_) => Ok(()),
        }
    }
}

/// The arrays of one request's `out`, in the order of the outputs.
pub struct Targets(pub SmallVec<[Target; 1]>);

impl Targets {
    #[inline]
    pub fn read(pipeline: &Pipeline, value: &Bound<'_, PyAny>) -> Result<Self, Bad> {
        let mut targets = SmallVec::new();
        if inputs::is_listed(value) {
            inputs::each_item(value, |item| {
                targets.push(Target::read(pipeline, item)?);
                Ok(())
            })?;
        } else if let Ok(by_name) = value.cast::<PyDict>() {
            let specs = pipeline.outputs();
            let names: Vec<_> = specs.iter().map(|spec| format!("`{}`", spec.name)).collect();
            let mismatch = || Bad::says(format!("must have a key for each declared output: {}", names.join(", ")));
            if by_name.len() != specs.len() {
                return Err(mismatch());
            }
            for (spec, name) in specs.iter().zip(&names) {
                let item = by_name.get_item(&spec.name)?.ok_or_else(mismatch)?;
                targets.push(Target::read(pipeline, &item).map_err(|bad| bad.within(&format!("has a {name} that")))?);
            }
        } else {
            targets.push(Target::read(pipeline, value)?);
        }
        Ok(Self(targets))
    }

    pub fn layouts(&self) -> Vec<Layout> {
        self.0.iter().map(|target| target.layout.clone()).collect()
    }

    pub fn any_on_device(&self) -> bool {
        self.0.iter().any(|target| target.host_array().is_none())
    }

    pub fn write(&mut self, results: &[Output]) -> cushare::Result<()> {
        self.0.iter_mut().zip(results).try_for_each(|(target, result)| target.write(std::iter::once(result)))
    }
}

/// The memory of the arrays of `out`. It fails if two of them share a byte.
pub fn require_apart<'a>(
    py: Python<'_>,
    call: &str,
    arrays: impl Iterator<Item = &'a Array> + Clone,
) -> PyResult<Spans> {
    let spans = Spans::of(arrays.clone());
    if overlap::between(arrays, &spans).map_err(|error| errors::from_core(py, &error))? {
        return Err(errors::invalid(py, format!("{call}: the arrays of `out` overlap: give each its own memory")));
    }
    Ok(spans)
}

pub fn total_bytes<'a>(results: impl IntoIterator<Item = &'a Output>) -> usize {
    results.into_iter().filter_map(|result| result.layout().nbytes().ok()).sum()
}

fn new_array<'py>(py: Python<'py>, result: &Output) -> PyResult<Bound<'py, PyAny>> {
    static EMPTY: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let Ok(bytes) = result.bytes() else { return gil::instant(py, || result.buffer())?.to_py(py) };
    let element = Element::of(result.layout().element);
    let Some(dtype) = element.numpy_dtype(py)? else {
        let remedy = "pass a tensor as `out`, or keep_on_device=True";
        return Err(errors::invalid(py, format!("a result is {}, which NumPy lacks: {remedy}", element.name)));
    };
    let empty = EMPTY.get_or_try_init(py, || interpreter::import(py, "numpy")?.getattr("empty").map(Bound::unbind))?;
    let array = interpreter::call(empty.bind(py), (PyTuple::new(py, &result.layout().shape)?, dtype))?;
    let mut target = Writable::from_py(&array).map_err(|bad| bad.at(py, "a result"))?;
    gil::copying(py, bytes.len(), || {
        // SAFETY: the array is new, and nothing else has it.
        unsafe { target.bytes_mut() }.copy_from_slice(bytes);
        Ok(())
    })?;
    Ok(array)
}

/// A single result comes back bare, and any other number as a tuple.
pub fn new_arrays<'py>(py: Python<'py>, results: &[Output]) -> PyResult<Bound<'py, PyAny>> {
    if let [only] = results {
        return new_array(py, only);
    }
    let arrays = results.iter().map(|result| new_array(py, result)).collect::<PyResult<Vec<_>>>()?;
    Ok(PyTuple::new(py, arrays)?.into_any())
}
