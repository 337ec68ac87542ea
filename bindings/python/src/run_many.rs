//! `run_many` and `run_many_async`: a list of requests, or one array that holds them end to end.

use cushare::ffi::heap;
use cushare::{Input, Layout, Output, Request};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList};

use crate::convert::{self, Bad, Given, ToPy};
use crate::generated::Pipeline;
use crate::host::Readable;
use crate::inputs::{self, Inputs, NOT_NUMBERS};
use crate::results::{self, Target, Targets};
use crate::{aio, batch, errors, gil};

/// Roughly what a request takes in small allocations on its way to the core.
const REQUEST_BYTES: usize = 256;

enum Requests {
    Listed(Vec<Inputs>),
    /// One array, with the row at which each request starts, then the total.
    Flat(Box<Readable>, Vec<usize>),
}

enum Out {
    New,
    Listed(Py<PyAny>, Vec<Targets>),
    /// One array for the only output of every request.
    Flat(Py<PyAny>, Box<Target>),
}

/// The arguments of one call.
struct Call {
    name: &'static str,
    requests: Requests,
    out: Out,
    pooled: bool,
    keep_on_device: bool,
}

struct Options {
    offsets: Option<Vec<usize>>,
    pooled: bool,
    keep_on_device: bool,
}

impl Options {
    fn read(call: &str, offsets: Given, pooled: Given, keep_on_device: Given) -> PyResult<Self> {
        Ok(Self {
            offsets: offsets.read_or(&format!("{call}: `offsets`"), None)?,
            pooled: pooled.read_or(&format!("{call}: `pooled`"), false)?,
            keep_on_device: keep_on_device.read_or(&format!("{call}: `keep_on_device`"), false)?,
        })
    }
}

/// Whether it is a host array, or a list of them.
fn is_simple(value: &Bound<'_, PyAny>) -> Result<bool, Bad> {
    if !inputs::is_listed(value) {
        return is_host_array(value);
    }
    for item in value.try_iter()? {
        if !is_host_array(&item?)? {
            return Ok(false);
        }
    }
    Ok(true)
}

fn is_host_array(value: &Bound<'_, PyAny>) -> Result<bool, Bad> {
    if inputs::is_listed(value) || value.is_instance_of::<PyDict>() {
        return Ok(false);
    }
    Ok(!inputs::is_on_device(value)?)
}

impl Requests {
    fn read(
        pipeline: &cushare::Pipeline,
        call: &str,
        value: &Bound<'_, PyAny>,
        offsets: Option<Vec<usize>>,
    ) -> PyResult<Self> {
        let py = value.py();
        let located = |bad: Bad| bad.at(py, format_args!("{call}: `requests`"));
        match (inputs::is_listed(value), offsets) {
            (true, None) => {
                convert::each(value, |item| Inputs::read(pipeline, item)).map(Self::Listed).map_err(located)
            }
            (false, Some(offsets)) => {
                let flat: Readable = convert::read(value, format_args!("{call}: `requests`"))?;
                flat.array.element.ok_or_else(|| located(Bad::says(NOT_NUMBERS)))?;
                batch::check_offsets(py, call, &offsets, flat.array.shape.first().copied())?;
                Ok(Self::Flat(Box::new(flat), offsets))
            }
            _ => Err(errors::invalid(py, format!("{call}: {}", batch::LIST_OR_OFFSETS))),
        }
    }

    fn count(&self) -> usize {
        match self {
            Self::Listed(requests) => requests.len(),
            Self::Flat(_, offsets) => offsets.len() - 1,
        }
    }

    /// Each request, with the rows of its first input.
    fn split(&mut self) -> cushare::Result<Vec<(Request<'_>, usize)>> {
        let mut requests = heap::with_capacity(self.count())?;
        heap::require_room(self.count(), REQUEST_BYTES)?;
        match self {
            Self::Listed(listed) => {
                for inputs in listed {
                    let rows = inputs.first_extent();
                    requests.push((inputs.request()?, rows));
                }
            }
            Self::Flat(flat, offsets) => {
                let whole = flat.array.layout().expect("it was seen to hold numbers");
                let mut rest = flat.bytes();
                for ends in offsets.windows(2) {
                    let rows = ends[1] - ends[0];
                    let layout = with_rows(&whole, rows);
                    let bytes = rest.split_off(..layout.nbytes()?).expect("the offsets were checked");
                    requests.push((Request::new([Input::from_bytes(bytes, layout)]), rows));
                }
            }
        }
        Ok(requests)
    }
}

fn with_rows(whole: &Layout, rows: usize) -> Layout {
    Layout { element: whole.element, shape: std::iter::once(rows).chain(whole.shape.iter().skip(1).copied()).collect() }
}

impl Out {
    fn read(pipeline: &cushare::Pipeline, call: &str, value: Bound<'_, PyAny>, count: usize) -> PyResult<Self> {
        let py = value.py();
        let located = |bad: Bad| bad.at(py, format_args!("{call}: `out`"));
        if !inputs::is_listed(&value) {
            let mut targets = Targets::read(pipeline, &value).map_err(located)?.0;
            let only = targets.pop().filter(|_| targets.is_empty());
            let only =
                only.ok_or_else(|| located(Bad::says("must be one array, or a list with an item for each request")))?;
            return Ok(Self::Flat(value.unbind(), Box::new(only)));
        }
        let each = convert::each(&value, |item| Targets::read(pipeline, item)).map_err(located)?;
        if each.len() != count {
            return Err(errors::invalid(py, format!("{call}: `out` has {} items, for {count} requests", each.len())));
        }
        results::require_apart(py, call, each.iter().flat_map(|targets| &targets.0).filter_map(Target::host_array))?;
        Ok(Self::Listed(value.unbind(), each))
    }

    fn targets(&mut self) -> Vec<&mut Target> {
        match self {
            Self::New => Vec::new(),
            Self::Listed(_, each) => each.iter_mut().flat_map(|targets| &mut targets.0).collect(),
            Self::Flat(_, target) => vec![target],
        }
    }
}

/// Whether the results, stacked or laid end to end, make up an array of this layout.
fn fill_exactly(results: &[Vec<Output>], whole: &Layout) -> bool {
    let Some((_, row)) = whole.shape.split_first() else { return false };
    let is_part = |outputs: &Vec<Output>| match &outputs[..] {
        [only] => {
            let Layout { element, shape } = only.layout();
            *element == whole.element && (shape == row || shape.get(1..) == Some(row))
        }
        _ => false,
    };
    results.iter().all(is_part)
        && whole.nbytes().is_ok_and(|nbytes| nbytes == results::total_bytes(results.iter().flatten()))
}

impl Call {
    fn read(
        pipeline: &cushare::Pipeline,
        name: &'static str,
        requests: &Bound<'_, PyAny>,
        out: Option<Bound<'_, PyAny>>,
        options: Options,
    ) -> PyResult<Self> {
        let Options { offsets, pooled, keep_on_device } = options;
        let requests = Requests::read(pipeline, name, requests, offsets)?;
        let out = out.map_or(Ok(Out::New), |out| Out::read(pipeline, name, out, requests.count()))?;
        Ok(Self { name, requests, out, pooled, keep_on_device })
    }

    fn requests(&mut self, pipeline: &cushare::Pipeline) -> cushare::Result<Vec<Request<'_>>> {
        let outputs_are_declared = !pipeline.outputs().is_empty();
        let mut requests = heap::with_capacity(self.requests.count())?;
        for (index, (request, rows)) in self.requests.split()?.into_iter().enumerate() {
            requests.push(match &self.out {
                Out::New => request.keep_on_device(self.keep_on_device),
                Out::Listed(_, each) => {
                    request.expecting(each[index].layouts()).keep_on_device(each[index].any_on_device())
                }
                Out::Flat(_, target) => {
                    let request = request.keep_on_device(target.host_array().is_none());
                    let mut own = with_rows(target.layout(), rows);
                    if self.pooled {
                        own.shape.remove(0);
                    }
                    if outputs_are_declared { request } else { request.expecting(vec![own]) }
                }
            });
        }
        Ok(requests)
    }

    /// The requests, with copies of their inputs.
    fn snapshot(&mut self, pipeline: &cushare::Pipeline) -> cushare::Result<Vec<Request<'static>>> {
        let requests = cushare::ffi::snapshot_many(pipeline, self.requests(pipeline)?)?;
        if let Requests::Listed(listed) = &self.requests {
            listed.iter().try_for_each(Inputs::hand_back)?;
        }
        Ok(requests)
    }

    fn deliver<'py>(self, py: Python<'py>, results: &[Vec<Output>]) -> PyResult<Bound<'py, PyAny>> {
        let nbytes = results::total_bytes(results.iter().flatten());
        match self.out {
            Out::New => {
                let list = PyList::empty(py);
                results.iter().try_for_each(|outputs| list.append(results::new_arrays(py, outputs)?))?;
                Ok(list.into_any())
            }
            Out::Listed(out, mut each) => {
                let write = || each.iter_mut().zip(results).try_for_each(|(targets, outputs)| targets.write(outputs));
                gil::copying(py, nbytes, write)?;
                Ok(out.into_bound(py))
            }
            Out::Flat(out, mut target) => {
                if !fill_exactly(results, target.layout()) {
                    let first: Vec<_> =
                        results.iter().take(1).flatten().map(|output| output.layout().to_string()).collect();
                    let name = self.name;
                    let count = results.len();
                    let layout = target.layout();
                    let first = first.join(", ");
                    let complaint = format!("{name}: `out` is {layout}, but there are {count} results such as {first}");
                    return Err(errors::invalid(py, complaint));
                }
                gil::copying(py, nbytes, || target.write(results.iter().flatten()))?;
                Ok(out.into_bound(py))
            }
        }
    }
}

/// An awaited call that has its results. They are written only when its task has come back for them.
struct Awaited {
    call: Call,
    results: Vec<Vec<Output>>,
    pipeline: Py<Pipeline>,
}

impl ToPy for Awaited {
    fn to_py(mut self, py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
        for target in self.call.out.targets() {
            target.locate_again(py, &self.pipeline.get().inner, "Pipeline.run_many_async: `out`")?;
        }
        self.call.deliver(py, &self.results)
    }
}

#[pymethods]
impl Pipeline {
    /// Runs many requests, and returns their results in order: `out`, or else a new list.
    ///
    /// `requests` is a list of what `run` takes, or one array that holds them end to end, with `offsets`: the row at
    /// which each starts, then the total. `out` is a list of what `run` takes, or one array for all the results.
    /// Without declared outputs, a request gives an output row for each input row, or one in all if `pooled`.
    #[pyo3(
        signature = (requests, out = None, *, offsets = Given::MISSING, pooled = Given::MISSING, keep_on_device = Given::MISSING),
        text_signature = "($self, requests, out=None, *, offsets=None, pooled=False, keep_on_device=False)"
    )]
    fn run_many<'py>(
        &self,
        requests: &Bound<'py, PyAny>,
        out: Option<Bound<'py, PyAny>>,
        offsets: Given,
        pooled: Given,
        keep_on_device: Given,
    ) -> PyResult<Bound<'py, PyAny>> {
        const NAME: &str = "Pipeline.run_many";
        let options = Options::read(NAME, offsets, pooled, keep_on_device)?;
        if let Some(out) = &out
            && self.inner.inputs().is_empty()
            && is_simple(requests).map_err(|bad| bad.at(out.py(), format_args!("{NAME}: `requests`")))?
            && is_simple(out).map_err(|bad| bad.at(out.py(), format_args!("{NAME}: `out`")))?
        {
            batch::run_in_place(&self.inner, NAME, requests, out, options.offsets, options.pooled)?;
            return Ok(out.clone());
        }
        let mut call = Call::read(&self.inner, NAME, requests, out, options)?;
        let results = gil::release(requests.py(), || self.inner.serve_many(call.requests(&self.inner)?))?;
        call.deliver(requests.py(), &results)
    }

    /// Like `run_many`, without blocking a thread. Cancelling leaves `out` untouched.
    ///
    /// The requests' arrays are copied before this returns, so they may be reused before it is awaited.
    #[pyo3(
        signature = (requests, out = None, *, offsets = Given::MISSING, pooled = Given::MISSING, keep_on_device = Given::MISSING),
        text_signature = "($self, requests, out=None, *, offsets=None, pooled=False, keep_on_device=False)"
    )]
    fn run_many_async<'py>(
        this: Py<Self>,
        requests: &Bound<'py, PyAny>,
        out: Option<Bound<'py, PyAny>>,
        offsets: Given,
        pooled: Given,
        keep_on_device: Given,
    ) -> PyResult<Bound<'py, PyAny>> {
        const NAME: &str = "Pipeline.run_many_async";
        let py = requests.py();
        let options = Options::read(NAME, offsets, pooled, keep_on_device)?;
        let mut call = Call::read(&this.get().inner, NAME, requests, out, options)?;
        // An error is kept for the `await`, where a caller looks for it.
        let requests = gil::hold(py, || Ok(call.snapshot(&this.get().inner)))?;
        call.requests = Requests::Listed(Vec::new());
        aio::coroutine(py, async move {
            let results = this.get().inner.serve_many_async(requests?).await?;
            Ok(Awaited { call, results, pipeline: this })
        })
    }
}
