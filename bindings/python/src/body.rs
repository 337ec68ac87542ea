//! Calling a pipeline's Python body, and what the package's own bodies can say of the graph being captured.

use std::sync::Arc;

use cushare::ffi::{self, Body, CallbackError, GraphAdvice};
use pyo3::prelude::*;

use crate::callback::Callback;
use crate::convert::{Given, ToPy};
use crate::generated::Lane;
use crate::{exit, greenlets, interpreter};

pub struct PythonBody(pub Arc<Callback>);

impl Body for PythonBody {
    fn enqueue(&self, lane: Arc<cushare::Lane>) -> Result<(), CallbackError> {
        let result = self.0.call_through(|body| exit::run_body(body.py(), || call_body(body, lane)));
        exit::hold_back_failure();
        result
    }
}

fn call_body<'py>(body: &Bound<'py, PyAny>, lane: Arc<cushare::Lane>) -> PyResult<Bound<'py, PyAny>> {
    let py = body.py();
    let is_capturing = lane.is_capturing();
    let lane = lane.to_py(py)?;
    if !is_capturing {
        return interpreter::call(body, (lane,));
    }
    greenlets::as_capture(py, || interpreter::call_in(py, "cushare._capture", "call_body", (body, lane)))
}

/// Drops a graph, from any thread and at any later time.
#[pyclass(frozen, name = "_GraphSwitch", module = "cushare._native")]
struct GraphSwitch(ffi::GraphSwitch);

#[pymethods]
impl GraphSwitch {
    fn discard(&self) {
        self.0.discard();
    }
}

#[pymethods]
impl Lane {
    fn _graph_switch(&self) -> GraphSwitch {
        GraphSwitch(self.inner.graph_switch())
    }

    fn _refuse_graph(&self, reason: String) {
        self.inner.refuse_graph(reason);
    }

    fn _skip_replay_check(&self) {
        self.inner.skip_replay_check();
    }

    fn _note_precision(&self, element: Given) -> PyResult<()> {
        self.inner.note_precision(element.read("`element`")?);
        Ok(())
    }

    fn _report_graph_bytes(&self, nbytes: usize) -> bool {
        self.inner.report_graph_bytes(nbytes)
    }
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.setattr("_GraphSwitch", module.py().get_type::<GraphSwitch>())
}
