//! Many requests of one host array each, which differ only in their rows, with their results written in place.

use cushare::ffi::heap;
use cushare::{Batch, Layout};
use pyo3::prelude::*;

use crate::array::Array;
use crate::convert::{self, Bad, Given, Several};
use crate::generated::Pipeline;
use crate::host::{Readable, Writable};
use crate::inputs::NOT_NUMBERS;
use crate::{errors, gil, results};

pub const LIST_OR_OFFSETS: &str = "pass a list of requests, or one array with `offsets`";

fn arrays<T: AsRef<Array>>(several: &Several<T>) -> impl Iterator<Item = &Array> + Clone {
    several.items.iter().map(AsRef::as_ref)
}

pub fn check_offsets(py: Python<'_>, call: &str, offsets: &[usize], rows: Option<usize>) -> PyResult<()> {
    match rows {
        None => Err(errors::invalid(py, format!("{call}: `requests` must have rows, but holds a scalar"))),
        Some(rows) if offsets.first() == Some(&0) && offsets.is_sorted() && offsets.last() == Some(&rows) => Ok(()),
        Some(rows) => Err(errors::invalid(
            py,
            format!("{call}: `offsets` must start at 0, never fall, and end at {rows}, the rows"),
        )),
    }
}

/// The layout of the arrays' rows, which all must share, and how many each array has. With `whole`, each is one row.
fn rows_of<'a>(arrays: impl Iterator<Item = &'a Array>, whole: bool) -> Result<(Layout, Vec<usize>), Bad> {
    let mut first = None::<Layout>;
    let mut counts = Vec::new();
    for (index, array) in arrays.enumerate() {
        let split = if whole { Some((&1, &array.shape[..])) } else { array.shape.split_first() };
        let (&count, shape) = split.ok_or_else(|| Bad::says("must have rows, but holds a scalar"))?;
        let element = array.element.ok_or_else(|| Bad::says(NOT_NUMBERS))?.ty;
        let row = || Layout { element, shape: shape.to_vec() };
        let first = first.get_or_insert_with(row);
        if first.element != element || first.shape != shape {
            return Err(Bad::says(format!("has rows of {first} in item 0, but of {} in item {index}", row())));
        }
        counts.push(count);
    }
    Ok((first.unwrap_or_else(|| Layout::of::<u8>(&[])), counts))
}

/// Checks that the arguments line up, and describes them.
fn describe<T: AsRef<Array>>(
    py: Python<'_>,
    call: &str,
    requests: &Several<Readable>,
    out: &Several<T>,
    offsets: Option<Vec<usize>>,
    pooled: bool,
) -> PyResult<Batch> {
    let refuse = |complaint: String| Err(errors::invalid(py, format!("{call}: {complaint}")));
    let (input_row, rows) =
        rows_of(arrays(requests), false).map_err(|bad| bad.at(py, format!("{call}: `requests`")))?;
    let offsets = match (offsets, requests.listed) {
        (None, true) => rows.iter().fold(vec![0usize], |mut ends, &rows| {
            ends.push(ends[ends.len() - 1].saturating_add(rows));
            ends
        }),
        (Some(given), false) => check_offsets(py, call, &given, Some(rows[0])).map(|()| given)?,
        _ => return refuse(LIST_OR_OFFSETS.to_owned()),
    };
    let each = offsets.windows(2).map(|ends| if pooled { 1 } else { ends[1] - ends[0] });
    let wanted = if out.listed { each.collect() } else { vec![each.sum()] };
    let (output_row, given) =
        rows_of(arrays(out), pooled && out.listed).map_err(|bad| bad.at(py, format!("{call}: `out`")))?;
    if given.len() != wanted.len() {
        return refuse(format!("`out` has {} arrays, for {} requests", given.len(), wanted.len()));
    }
    if let Some((index, (given, wanted))) = given.iter().zip(&wanted).enumerate().find(|(_, rows)| rows.0 != rows.1) {
        let item = if out.listed { format!("item {index} of ") } else { String::new() };
        return refuse(format!("{item}`out` has {given} rows, but must have {wanted}"));
    }
    Ok(Batch { offsets, input_row, output_row, pooled })
}

/// How many bytes each request has, at `row` for each of its rows or, if `pooled`, in all.
fn sizes<'a>(batch: &'a Batch, row: &Layout, pooled: bool) -> cushare::Result<impl Iterator<Item = usize> + use<'a>> {
    let row = row.nbytes()?;
    Ok(batch.offsets.windows(2).map(move |ends| if pooled { row } else { row * (ends[1] - ends[0]) }))
}

pub fn run_in_place(
    pipeline: &cushare::Pipeline,
    call: &str,
    requests: &Bound<'_, PyAny>,
    out: &Bound<'_, PyAny>,
    offsets: Option<Vec<usize>>,
    pooled: bool,
) -> PyResult<()> {
    let py = out.py();
    let mut requests: Several<Readable> = convert::read(requests, format_args!("{call}: `requests`"))?;
    let mut results: Several<Writable> = convert::read(out, format_args!("{call}: `out`"))?;
    let batch = describe(py, call, &requests, &results, offsets, pooled)?;
    // Early results are written while late requests wait, so a request that lies among them is copied first.
    let written = results::require_apart(py, call, arrays(&results))?;
    for request in &mut requests.items {
        if written.reach(&request.array) {
            request.stage(py)?;
        }
    }
    gil::release(py, || {
        let count = batch.offsets.len() - 1;
        let mut inputs = heap::with_capacity(count)?;
        if requests.listed {
            inputs.extend(requests.items.iter_mut().map(Readable::bytes));
        } else {
            let mut flat = requests.items[0].bytes();
            inputs.extend(sizes(&batch, &batch.input_row, false)?.filter_map(|size| flat.split_off(..size)));
        }
        let mut outputs = heap::with_capacity(count)?;
        if results.listed {
            // SAFETY: the results were seen to lie apart, and any request that lies among them was copied.
            outputs.extend(results.items.iter_mut().map(|result| unsafe { result.bytes_mut() }));
        } else {
            // SAFETY: any request that lies in the one result was copied.
            let mut flat = unsafe { results.items[0].bytes_mut() };
            outputs.extend(sizes(&batch, &batch.output_row, pooled)?.filter_map(|size| flat.split_off_mut(..size)));
        }
        pipeline.run_many(&inputs, &mut outputs, &batch)?;
        results.items.iter_mut().for_each(Writable::finish);
        Ok(())
    })
}

#[pymethods]
impl Pipeline {
    /// Warms every lane up for each shape that `run_many` would meet with these arguments. It writes nothing to `out`.
    #[pyo3(
        signature = (requests, out, *, offsets = Given::MISSING, pooled = Given::MISSING),
        text_signature = "($self, requests, out, *, offsets=None, pooled=False)"
    )]
    fn warm_up_many(&self, py: Python<'_>, requests: Given, out: Given, offsets: Given, pooled: Given) -> PyResult<()> {
        let requests = requests.read("Pipeline.warm_up_many: `requests`")?;
        let results: Several<Readable> = out.read("Pipeline.warm_up_many: `out`")?;
        let offsets = offsets.read_or("Pipeline.warm_up_many: `offsets`", None)?;
        let pooled = pooled.read_or("Pipeline.warm_up_many: `pooled`", false)?;
        let batch = describe(py, "Pipeline.warm_up_many", &requests, &results, offsets, pooled)?;
        gil::release(py, || self.inner.warm_up_many(&batch))
    }
}
