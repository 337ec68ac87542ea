//! `run` and `run_async`: one request.

use cushare::{Output, Request};
use pyo3::prelude::*;
use smallvec::SmallVec;

use crate::convert::{Given, ToPy};
use crate::generated::Pipeline;
use crate::inputs::Inputs;
use crate::results::{self, Target, Targets};
use crate::{aio, gil};

/// The arguments of one call.
struct Call {
    inputs: Inputs,
    out: Option<(Py<PyAny>, Targets)>,
    keep_on_device: bool,
}

impl Call {
    #[inline]
    fn read(
        pipeline: &cushare::Pipeline,
        name: &str,
        request: &Bound<'_, PyAny>,
        out: Option<Bound<'_, PyAny>>,
        keep_on_device: Given,
    ) -> PyResult<Self> {
        let py = request.py();
        let mut inputs =
            Inputs::read(pipeline, request).map_err(|bad| bad.at(py, format_args!("{name}: `request`")))?;
        let keep_on_device = keep_on_device.read_or("`keep_on_device`", false)?;
        let Some(out) = out else { return Ok(Self { inputs, out: None, keep_on_device }) };
        let targets = Targets::read(pipeline, &out).map_err(|bad| bad.at(py, format_args!("{name}: `out`")))?;
        inputs.keep_apart(py, &results::require_apart(py, name, targets.0.iter().filter_map(Target::host_array))?)?;
        Ok(Self { inputs, keep_on_device: targets.any_on_device(), out: Some((out.unbind(), targets)) })
    }

    fn request(&mut self) -> cushare::Result<Request<'_>> {
        let request = self.inputs.request()?.keep_on_device(self.keep_on_device);
        Ok(match &self.out {
            Some((_, targets)) => request.expecting(targets.layouts()),
            None => request,
        })
    }

    /// The request, with copies of its inputs.
    fn snapshot(&mut self, pipeline: &cushare::Pipeline) -> cushare::Result<Request<'static>> {
        let request = cushare::ffi::snapshot(pipeline, self.request()?)?;
        self.inputs.hand_back()?;
        Ok(request)
    }

    fn deliver<'py>(self, py: Python<'py>, results: &[Output]) -> PyResult<Bound<'py, PyAny>> {
        let Some((out, mut targets)) = self.out else { return results::new_arrays(py, results) };
        gil::copying(py, results::total_bytes(results), || targets.write(results))?;
        Ok(out.into_bound(py))
    }
}

/// An awaited call that has its results. They are written only when its task has come back for them.
struct Awaited {
    call: Call,
    results: Vec<Output>,
    pipeline: Py<Pipeline>,
}

impl ToPy for Awaited {
    fn to_py(mut self, py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
        for target in self.call.out.iter_mut().flat_map(|(_, targets)| &mut targets.0) {
            target.locate_again(py, &self.pipeline.get().inner, "Pipeline.run_async: `out`")?;
        }
        self.call.deliver(py, &self.results)
    }
}

#[pymethods]
impl Pipeline {
    /// Runs one request, waits for it, and returns its results: `out`, or else new arrays.
    ///
    /// Each of `request` and `out` is an array, a tuple of them, or a dict by declared name. They may be on the host
    /// or on the GPU, and may share memory. With `keep_on_device`, new results are buffers.
    #[pyo3(
        signature = (request, out = None, *, keep_on_device = Given::MISSING),
        text_signature = "($self, request, out=None, *, keep_on_device=False)"
    )]
    fn run<'py>(
        &self,
        request: &Bound<'py, PyAny>,
        out: Option<Bound<'py, PyAny>>,
        keep_on_device: Given,
    ) -> PyResult<Bound<'py, PyAny>> {
        let py = request.py();
        let mut call = Call::read(&self.inner, "Pipeline.run", request, out, keep_on_device)?;
        let Call { inputs, out: Some((out, targets)), keep_on_device: false } = &mut call else {
            let results = gil::release(py, || self.inner.serve(call.request()?))?;
            return call.deliver(py, &results);
        };
        // Host arrays are written straight from the lane.
        gil::release(py, || {
            let request = inputs.request()?.expecting(targets.layouts());
            // SAFETY: `Call::read` saw that the arrays of `out` lie apart, and had any input among them copied.
            let mut bytes: SmallVec<[_; 2]> =
                targets.0.iter_mut().filter_map(|out| unsafe { out.host_bytes() }).collect();
            self.inner.serve_into(request, &mut bytes)?;
            drop(bytes);
            targets.0.iter_mut().for_each(Target::finish);
            Ok(())
        })?;
        Ok(out.bind(py).clone())
    }

    /// Like `run`, without blocking a thread. Cancelling loses no lane, and leaves `out` untouched.
    ///
    /// The request's arrays are copied before this returns, so they may be reused before it is awaited.
    #[pyo3(
        signature = (request, out = None, *, keep_on_device = Given::MISSING),
        text_signature = "($self, request, out=None, *, keep_on_device=False)"
    )]
    fn run_async<'py>(
        this: Py<Self>,
        request: &Bound<'py, PyAny>,
        out: Option<Bound<'py, PyAny>>,
        keep_on_device: Given,
    ) -> PyResult<Bound<'py, PyAny>> {
        let py = request.py();
        let mut call = Call::read(&this.get().inner, "Pipeline.run_async", request, out, keep_on_device)?;
        // An error is kept for the `await`, where a caller looks for it.
        let request = gil::hold(py, || Ok(call.snapshot(&this.get().inner)))?;
        call.inputs = Inputs::default();
        aio::coroutine(py, async move {
            let results = this.get().inner.serve_async(request?).await?;
            Ok(Awaited { call, results, pipeline: this })
        })
    }
}
