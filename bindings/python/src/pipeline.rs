//! Making a pipeline, and its calls that take layouts rather than data.

use std::path::PathBuf;
use std::sync::Arc;

use cushare::{Layout, Signature};
use pyo3::prelude::*;
use pyo3::types::PyDict;
use pyo3::{PyTraverseError, PyVisit};

use crate::body::PythonBody;
use crate::callback::Callback;
use crate::convert::{Bad, FromPy, Given, Several, ToPy};
use crate::generated::Pipeline;
use crate::host::Readable;
use crate::lease::Acquired;
use crate::{aio, classes, element, gil, options, wheels};

/// A `Layout`, or an array that stands for its own.
struct Shaped(Layout);

impl FromPy for Shaped {
    fn from_py(value: &Bound<'_, PyAny>) -> Result<Self, Bad> {
        if value.is_instance(&classes::class(value.py(), "Layout")?)? {
            return element::layout(value).map(Self);
        }
        let layout = Readable::from_py(value)?.array.layout();
        layout.map(Self).ok_or_else(|| Bad::expected("a cushare.Layout or an array of numbers", value))
    }
}

struct ModelPath(PathBuf);

impl FromPy for ModelPath {
    fn from_py(value: &Bound<'_, PyAny>) -> Result<Self, Bad> {
        value.extract().map(Self).map_err(|_| Bad::expected("the path of an ONNX file", value))
    }
}

fn signature(call: &str, request: Given, out: Given, keep_on_device: Given) -> PyResult<(Signature, bool)> {
    let layouts = |given: Given, name| {
        let several: Several<Shaped> = given.read(&format!("{call}: `{name}`"))?;
        PyResult::Ok(several.items.into_iter().map(|Shaped(layout)| layout).collect())
    };
    let signature = Signature { inputs: layouts(request, "request")?, outputs: layouts(out, "out")? };
    Ok((signature, keep_on_device.read_or(&format!("{call}: `keep_on_device`"), false)?))
}

#[pymethods]
impl Pipeline {
    #[new]
    #[pyo3(
        signature = (context, body, **options),
        text_signature = "(context, body, *, inputs=None, outputs=None, max_sizes=None, min_sizes=None, lanes=None, \
            max_packed_requests=None, max_packed_rows=None, max_input_bytes=None, max_output_bytes=None, \
            max_waiting=None, lane_timeout_ms=None, graphs=..., max_graphs=..., max_graph_bytes=None, \
            capture_on_demand=..., name=...)"
    )]
    fn new(py: Python<'_>, context: Given, body: Given, options: Option<&Bound<PyDict>>) -> PyResult<Self> {
        let context: Arc<cushare::Context> = context.read("Pipeline: `context`")?;
        let body: Arc<Callback> = body.read("Pipeline: `body`")?;
        let builder = options::builder("Pipeline", &context, options)?;
        let python_body = Arc::new(PythonBody(body.clone()));
        let made = Self::wrap(gil::release(py, || cushare::ffi::build_with_body(builder, python_body))?);
        made.state.adopt(body);
        Ok(made)
    }

    /// Serves an ONNX file with ONNX Runtime. The file declares the arrays, and the options are `Pipeline`'s.
    ///
    /// A file in cushare's packed format packs its callers. Any other packs only if `max_packed_requests` is set,
    /// and a check shows no change in its answers.
    #[staticmethod]
    #[pyo3(signature = (context, path, **options))]
    fn from_onnx(py: Python<'_>, context: Given, path: Given, options: Option<&Bound<PyDict>>) -> PyResult<Self> {
        let context: Arc<cushare::Context> = context.read("Pipeline.from_onnx: `context`")?;
        let ModelPath(path) = path.read("Pipeline.from_onnx: `path`")?;
        let builder = options::builder("Pipeline.from_onnx", &context, options)?;
        // `sys.path` may have grown since the import.
        wheels::add_package_folders(py)?;
        Ok(Self::wrap(gil::release(py, || builder.build_from_onnx(path))?))
    }

    fn _refuse_non_finite(&self, py: Python<'_>, cause: String) -> PyResult<()> {
        gil::hold_plain(py, || cushare::ffi::refuse_non_finite(&self.inner, cause))
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        self.state.traverse(&visit)
    }

    fn __clear__(&self) {
        self.state.clear();
    }

    /// The declared inputs, if there are any.
    #[getter]
    fn inputs<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        self.inner.inputs().to_py(py)
    }

    /// The declared outputs, if there are any.
    #[getter]
    fn outputs<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        self.inner.outputs().to_py(py)
    }

    /// Waits for a free lane. Callers are served in order. With `keep_on_device`, outputs are not copied back.
    ///
    /// Each of `request` and `out` is a `Layout`, an array that stands for its own, or a tuple of these.
    #[pyo3(
        signature = (request, out, *, keep_on_device = Given::MISSING),
        text_signature = "($self, request, out, *, keep_on_device=False)"
    )]
    fn acquire<'py>(
        this: Bound<'py, Self>,
        request: Given,
        out: Given,
        keep_on_device: Given,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (signature, keep) = signature("Pipeline.acquire", request, out, keep_on_device)?;
        let py = this.py();
        let inner = &this.get().inner;
        let lease = gil::hold(py, || inner.lease(signature.clone(), keep))?;
        Acquired { lease, signature, pipeline: this.unbind() }.to_py(py)
    }

    /// Like `acquire`, without blocking a thread. Cancelling loses no lane.
    #[pyo3(
        signature = (request, out, *, keep_on_device = Given::MISSING),
        text_signature = "($self, request, out, *, keep_on_device=False)"
    )]
    fn acquire_async<'py>(
        this: Bound<'py, Self>,
        request: Given,
        out: Given,
        keep_on_device: Given,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (signature, keep) = signature("Pipeline.acquire_async", request, out, keep_on_device)?;
        let py = this.py();
        let pipeline = this.unbind();
        aio::coroutine(py, async move {
            let lease = pipeline.get().inner.lease_async(signature.clone(), keep).await?;
            Ok(Acquired { lease, signature, pipeline })
        })
    }

    /// Runs a request of zeros on every lane, and captures its graph. The arguments are those of `acquire`.
    #[pyo3(
        signature = (request, out, *, keep_on_device = Given::MISSING),
        text_signature = "($self, request, out, *, keep_on_device=False)"
    )]
    fn warm_up(&self, py: Python<'_>, request: Given, out: Given, keep_on_device: Given) -> PyResult<()> {
        let (signature, keep) = signature("Pipeline.warm_up", request, out, keep_on_device)?;
        gil::release(py, || self.inner.warm_up(&signature, keep))
    }
}
