//! Many requests of one input and one output, which differ only in their rows, with their results written in place.

use super::serve::{self, Caller};
use crate::base::layout::Layout;
use crate::error::{Result, bail};
use crate::pipeline::pack::{self, Job, Packing};
use crate::pipeline::request::{ArraySpec, Axis, Declaration, Input, Request};
use crate::pipeline::{lane::Executor, scheduler::Scheduler};
use std::sync::Arc;

/// Many requests that differ only in their number of rows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Batch {
    /// The row at which each request starts, then the total: `[0, 3, 8]` is requests of 3 and 5 rows.
    pub offsets: Vec<usize>,
    /// The layout of one input row.
    pub input_row: Layout,
    /// The layout of one output row.
    pub output_row: Layout,
    /// Whether each request gives one output row, rather than one for each input row.
    pub pooled: bool,
}

impl Batch {
    /// Checks the offsets, and gives the bytes of each request's input and output.
    pub(crate) fn sizes(&self) -> Result<impl ExactSizeIterator<Item = (usize, usize)> + Clone> {
        if self.offsets.first() != Some(&0) || !self.offsets.is_sorted() {
            bail!(InvalidArgument, "a batch's offsets must start at 0, never fall, and end with the total of rows");
        }
        let count = self.offsets.len() - 1;
        let total = self.offsets[count];
        self.input_row.repeated(total).nbytes()?;
        self.output_row.repeated(if self.pooled { count } else { total }).nbytes()?;
        let row_in = self.input_row.nbytes()?;
        let row_out = self.output_row.nbytes()?;
        Ok(self.rows_of_each().map(move |rows| (rows * row_in, if self.pooled { row_out } else { rows * row_out })))
    }

    fn rows_of_each(&self) -> impl ExactSizeIterator<Item = usize> + Clone {
        self.offsets.windows(2).map(|ends| ends[1] - ends[0])
    }

    /// Where a packing pipeline's shapes are open, a batch declares them for its own requests, which then share packs.
    fn packing(&self, executor: &Executor) -> Result<Option<Arc<Packing>>> {
        let options = &executor.program.options;
        if !executor.declaration.is_empty() || options.max_packed_requests == 0 {
            return Ok(None);
        }
        let spec = |name: &str, row: &Layout, has_rows: bool| {
            let rows = has_rows.then(|| Axis::from("rows"));
            let shape = rows.into_iter().chain(row.shape.iter().copied().map(Axis::from)).collect();
            ArraySpec { name: name.into(), element: row.element, shape, values: None, is_optional: false }
        };
        let mut declaration = Declaration {
            inputs: vec![spec("requests", &self.input_row, true)],
            outputs: vec![spec("results", &self.output_row, !self.pooled)],
            ..Declaration::default()
        };
        declaration.validate()?;
        // The lanes were made with no room for positions, since nothing then said how small a row could be.
        Ok(Some(Arc::new(Packing::new(Arc::new(declaration), false, options)?)))
    }

    /// A job for each request. Without their `data`, they serve only to make plans.
    pub(crate) fn jobs<'a>(&self, executor: &Executor, data: Option<&[&'a [u8]]>) -> Result<Vec<Job<'a>>> {
        let own_packing = self.packing(executor)?;
        serve::for_each_request(self.rows_of_each().enumerate(), |(index, rows)| {
            let bytes = data.map_or(&[][..], |data| data[index]);
            let request = Request::new([Input::from_bytes(bytes, self.input_row.repeated(rows))]);
            if let Some(packing) = &own_packing {
                return Job::packed(request, packing, &executor.program.options);
            }
            let output = if self.pooled { self.output_row.clone() } else { self.output_row.repeated(rows) };
            let request = request.expecting(vec![output]);
            if data.is_some() { executor.job(request) } else { executor.measure(request) }
        })
    }
}

pub(crate) async fn run(
    scheduler: &Arc<Scheduler>,
    requests: &[&[u8]],
    results: &mut [&mut [u8]],
    batch: &Batch,
) -> Result<()> {
    let sizes = batch.sizes()?;
    if requests.len() != sizes.len() || results.len() != sizes.len() {
        let described = sizes.len();
        let given = requests.len();
        let wanted = results.len();
        bail!(InvalidArgument, "the batch describes {described} requests, but got {given} with {wanted} results");
    }
    for ((request, result), (bytes_in, bytes_out)) in requests.iter().zip(&*results).zip(sizes) {
        pack::check_flat("request", request, bytes_in)?;
        pack::check_flat("result", result, bytes_out)?;
    }
    let jobs = batch.jobs(&scheduler.executor, Some(requests))?;
    serve::jobs(scheduler, jobs.into(), Caller::Blocking).await?.write_to(results)
}
