//! Many requests in one call: spread over the lanes, and packed end to end if the pipeline packs.

use super::builder::Options;
use super::plan::{self, Plan, Signature};
use super::{Pipeline, request::Request};
use crate::base::layout::Layout;
use crate::error::{CudaError, Result, bail};
use std::collections::VecDeque;
use std::ops::Range;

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

/// Consecutive requests that run together.
struct Group {
    requests: Range<usize>,
    plan: Plan,
}

/// Rounds up to one of eight sizes in each doubling, so that totals recur and at most an eighth is wasted.
fn bucket(rows: usize) -> usize {
    rows.max(1).next_multiple_of((rows.next_power_of_two() / 16).max(16))
}

impl Batch {
    /// Checks the offsets, and gives the bytes of each request's input and output.
    fn sizes(&self) -> Result<Vec<(usize, usize)>> {
        if self.offsets.first() != Some(&0) || !self.offsets.is_sorted() {
            bail!(InvalidArgument, "a batch's offsets must start at 0, never fall, and end with the total of rows");
        }
        let (count, total) = (self.offsets.len() - 1, self.offsets[self.offsets.len() - 1]);
        self.input_row.repeated(total).nbytes()?;
        self.output_row.repeated(if self.pooled { count } else { total }).nbytes()?;
        let (row_in, row_out) = (self.input_row.nbytes()?, self.output_row.nbytes()?);
        let sizes = |rows: usize| (rows * row_in, if self.pooled { row_out } else { rows * row_out });
        Ok((0..count).map(|index| sizes(self.rows(&(index..index + 1)))).collect())
    }

    fn rows(&self, requests: &Range<usize>) -> usize {
        self.offsets[requests.end] - self.offsets[requests.start]
    }

    /// Plans all the work before any starts, so that a bad request fails the call with nothing done.
    fn groups(&self, options: &Options) -> Result<Vec<Group>> {
        let fitting =
            |limit: usize, row: &Layout| Ok::<_, CudaError>(limit.checked_div(row.nbytes()?).unwrap_or(usize::MAX));
        let (rows_in, rows_out) =
            (fitting(options.max_input_bytes, &self.input_row)?, fitting(options.max_output_bytes, &self.output_row)?);
        let max_rows = if self.pooled { rows_in } else { rows_in.min(rows_out) }.min(i32::MAX as usize);
        let max_count = options.max_packed_requests.min(if self.pooled { rows_out.max(1) } else { usize::MAX });

        let (count, mut groups, mut start) = (self.offsets.len() - 1, Vec::new(), 0);
        while start < count {
            let fits = |end: &usize| end - start <= max_count && self.rows(&(start..*end)) <= max_rows;
            let requests = start..(start + 2..=count).take_while(fits).last().unwrap_or(start + 1);
            let (mut rows, mut slots) = (self.rows(&requests), 0);
            if max_count > 0 {
                rows = if rows <= max_rows { bucket(rows).min(max_rows) } else { rows };
                slots = requests.len().next_power_of_two().min(max_count);
            }
            let output = match (self.pooled, slots) {
                (false, _) => self.output_row.repeated(rows),
                (true, 0) => self.output_row.clone(),
                (true, _) => self.output_row.repeated(slots),
            };
            let signature = Signature { inputs: vec![self.input_row.repeated(rows)], outputs: vec![output] };
            let plan = Plan::new(signature, false, slots, options).map_err(|error| match error {
                CudaError::TooLarge(cause) => CudaError::TooLarge(format!("request {start} of the batch: {cause}")),
                other => other,
            })?;
            start = requests.end;
            groups.push(Group { requests, plan });
        }
        Ok(groups)
    }
}

/// Waits for a group, and hands each request its part of the output.
fn finish(mut request: Request, results: &mut [&mut [u8]]) -> Result<()> {
    request.output(0)?.view(|mut bytes| {
        for result in results {
            result.copy_from_slice(bytes.split_off(..result.len()).expect("the plan has room for its results"));
        }
    });
    Ok(())
}

impl Pipeline {
    /// Runs many requests, spread over the lanes, and gives each its result.
    pub fn run_many(&self, requests: &[&[u8]], results: &mut [&mut [u8]], batch: &Batch) -> Result<()> {
        let (inner, sizes) = (self.inner.get()?, batch.sizes()?);
        if requests.len() != sizes.len() || results.len() != sizes.len() {
            let (described, given, wanted) = (sizes.len(), requests.len(), results.len());
            bail!(InvalidArgument, "the batch describes {described} requests, but got {given} with {wanted} results");
        }
        for ((request, result), (bytes_in, bytes_out)) in requests.iter().zip(&*results).zip(sizes) {
            plan::check_flat("request", request, bytes_in).and(plan::check_flat("result", result, bytes_out))?;
        }
        let mut in_flight = VecDeque::<(Request, Range<usize>)>::new();
        for Group { requests: members, plan } in batch.groups(&inner.options)? {
            // Waiting for a lane while holding one could deadlock two callers.
            let lane = loop {
                if in_flight.is_empty() {
                    break inner.take(None)?;
                }
                if let Some(lane) = inner.try_take() {
                    break lane;
                }
                let (oldest, done) = in_flight.pop_front().expect("it is not empty");
                finish(oldest, &mut results[done])?;
            };
            let mut request = Request::new(inner.clone(), lane, plan)?;
            request.gather(0, requests[members.clone()].iter().copied())?;
            request.write_offsets(&batch.offsets[members.start..=members.end])?;
            request.submit(false)?;
            in_flight.push_back((request, members));
        }
        in_flight.into_iter().try_for_each(|(request, done)| finish(request, &mut results[done]))
    }

    /// Like [`Self::run_many`], for requests that lie end to end in one buffer, and results in another.
    pub fn run_many_bytes(&self, mut requests: &[u8], mut results: &mut [u8], batch: &Batch) -> Result<()> {
        let sizes = batch.sizes()?;
        plan::check_flat("buffer of requests", requests, sizes.iter().map(|size| size.0).sum())?;
        plan::check_flat("buffer of results", results, sizes.iter().map(|size| size.1).sum())?;
        plan::check_apart(requests, results)?;
        let inputs: Vec<_> = sizes.iter().filter_map(|size| requests.split_off(..size.0)).collect();
        let mut outputs: Vec<_> = sizes.iter().filter_map(|size| results.split_off_mut(..size.1)).collect();
        self.run_many(&inputs, &mut outputs, batch)
    }

    /// Warms every lane up for each shape that `run_many` would meet in `batch`.
    pub fn warm_up_many(&self, batch: &Batch) -> Result<()> {
        let (inner, mut warmed) = (self.inner.get()?, rustc_hash::FxHashSet::default());
        batch.sizes()?;
        for Group { requests, plan } in batch.groups(&inner.options)? {
            if warmed.insert(plan.clone()) {
                inner.warm_up(&plan, &batch.offsets[requests.start..=requests.end])?;
            }
        }
        Ok(())
    }
}
