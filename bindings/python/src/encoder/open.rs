//! Opening an encoder, and its attributes that Python has as strings.

use std::path::PathBuf;

use cushare::ffi::{EncoderExt, EncoderOptions};
use cushare::{Pooling, Precision, Task};
use pyo3::prelude::*;
use pyo3::types::PyString;

use crate::convert::{Bad, FromPy, Given};
use crate::generated::Encoder;
use crate::{aio, gil, interpreter};

const TASKS: [(&str, Task); 4] = [
    ("embed", Task::Embed),
    ("rerank", Task::Rerank),
    ("classify", Task::Classify),
    ("classify_tokens", Task::ClassifyTokens),
];
const PRECISIONS: [(&str, Precision); 3] =
    [("float16", Precision::Float16), ("bfloat16", Precision::Bfloat16), ("float32", Precision::Float32)];
/// As sentence-transformers names them.
const POOLINGS: [(&str, Pooling); 6] = [
    ("mean", Pooling::Mean),
    ("cls", Pooling::Cls),
    ("max", Pooling::Max),
    ("lasttoken", Pooling::LastToken),
    ("weightedmean", Pooling::WeightedMean),
    ("mean_sqrt_len_tokens", Pooling::MeanSqrtLen),
];

fn named<T: Copy>(choices: &[(&str, T)], value: &Bound<'_, PyAny>) -> Result<T, Bad> {
    let given = value.extract::<&str>().ok();
    match choices.iter().find(|(name, _)| Some(*name) == given) {
        Some(&(_, choice)) => Ok(choice),
        None => {
            let names: Vec<_> = choices.iter().map(|(name, _)| format!("'{name}'")).collect();
            Err(Bad::expected(&format!("one of {}", names.join(", ")), value))
        }
    }
}

fn name_of<T: PartialEq>(choices: &[(&'static str, T)], wanted: T) -> &'static str {
    choices.iter().find(|(_, choice)| *choice == wanted).expect("the table names every choice").0
}

impl FromPy for Task {
    fn from_py(value: &Bound<'_, PyAny>) -> Result<Self, Bad> {
        named(&TASKS, value)
    }
}

impl FromPy for Precision {
    fn from_py(value: &Bound<'_, PyAny>) -> Result<Self, Bad> {
        named(&PRECISIONS, value)
    }
}

impl FromPy for Pooling {
    fn from_py(value: &Bound<'_, PyAny>) -> Result<Self, Bad> {
        named(&POOLINGS, value)
    }
}

struct NameOrPath(String);

impl FromPy for NameOrPath {
    fn from_py(value: &Bound<'_, PyAny>) -> Result<Self, Bad> {
        if value.is_instance_of::<PyString>() {
            return String::from_py(value).map(Self);
        }
        let path: PathBuf = value.extract().map_err(|_| Bad::expected("a model's name, or a folder's path", value))?;
        // A path object means a folder, even a missing one that looks like a name on the Hub.
        let path = std::path::absolute(path).map_err(PyErr::from)?.into_os_string().into_string();
        path.map(Self).map_err(|_| Bad::expected("a path that UTF-8 can encode", value))
    }
}

#[pymethods]
impl Encoder {
    #[new]
    #[pyo3(
        signature = (
            name_or_path, *, revision = Given::MISSING, context = Given::MISSING, devices = Given::MISSING,
            precision = Given::MISSING, truncate = Given::MISSING, task = Given::MISSING, pooling = Given::MISSING,
            normalize = Given::MISSING, max_tokens = Given::MISSING, lanes = Given::MISSING,
            max_packed_requests = Given::MISSING, max_packed_rows = Given::MISSING, max_waiting = Given::MISSING,
            lane_timeout_ms = Given::MISSING,
        ),
        text_signature = "(name_or_path, *, revision=None, context=None, devices=None, precision=None, truncate=False, \
            task=None, pooling=None, normalize=None, max_tokens=None, lanes=None, max_packed_requests=None, \
            max_packed_rows=None, max_waiting=None, lane_timeout_ms=None)"
    )]
    #[expect(clippy::too_many_arguments, reason = "they are the fields of the UDL's EncoderOptions")]
    fn new(
        py: Python<'_>,
        name_or_path: Given,
        revision: Given,
        context: Given,
        devices: Given,
        precision: Given,
        truncate: Given,
        task: Given,
        pooling: Given,
        normalize: Given,
        max_tokens: Given,
        lanes: Given,
        max_packed_requests: Given,
        max_packed_rows: Given,
        max_waiting: Given,
        lane_timeout_ms: Given,
    ) -> PyResult<Self> {
        let NameOrPath(model) = name_or_path.read("Encoder: `name_or_path`")?;
        let context = context.read_or("Encoder: `context`", None)?;
        let devices: Option<Vec<i32>> = devices.read_or("Encoder: `devices`", None)?;
        let options = EncoderOptions {
            revision: revision.read_or("Encoder: `revision`", None)?,
            precision: precision.read_or("Encoder: `precision`", None)?,
            truncate: truncate.read_or("Encoder: `truncate`", false)?,
            task: task.read_or("Encoder: `task`", None)?,
            pooling: pooling.read_or("Encoder: `pooling`", None)?,
            normalize: normalize.read_or("Encoder: `normalize`", None)?,
            max_tokens: max_tokens.read_or("Encoder: `max_tokens`", None)?,
            lanes: lanes.read_or("Encoder: `lanes`", None)?,
            max_packed_requests: max_packed_requests.read_or("Encoder: `max_packed_requests`", None)?,
            max_packed_rows: max_packed_rows.read_or("Encoder: `max_packed_rows`", None)?,
            max_waiting: max_waiting.read_or("Encoder: `max_waiting`", None)?,
            lane_timeout_ms: lane_timeout_ms.read_or("Encoder: `lane_timeout_ms`", None)?,
            devices: devices.unwrap_or_default(),
        };
        // Otherwise the first call would, and might hold up an event loop.
        interpreter::import(py, "numpy")?;
        Ok(Self::wrap(gil::release(py, || cushare::Encoder::open(&model, context, options))?))
    }

    /// What the model is for: "embed", "rerank", "classify" or "classify_tokens".
    #[getter]
    fn task(&self) -> &'static str {
        name_of(&TASKS, self.inner.task())
    }

    /// The type in which it computes: "float16", "bfloat16" or "float32".
    #[getter]
    fn precision(&self) -> &'static str {
        name_of(&PRECISIONS, self.inner.precision())
    }

    fn __aenter__(this: Bound<'_, Self>) -> PyResult<Bound<'_, PyAny>> {
        let py = this.py();
        let this = this.into_any().unbind();
        aio::coroutine(py, async { Ok(this) })
    }

    #[pyo3(signature = (*_exception), text_signature = "($self, *exception)")]
    fn __aexit__<'py>(&self, py: Python<'py>, _exception: &Bound<'_, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        let encoder = self.inner.clone();
        aio::coroutine(py, async move {
            encoder.close();
            Ok(())
        })
    }
}
