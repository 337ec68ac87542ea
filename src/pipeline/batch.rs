//! Many requests of one input and one output, which differ only in their rows, with their results written in place.
//!
//! Without declared arrays they run in groups on lanes that the caller claims, packed end to end if the pipeline
//! packs. Results are written as their groups finish, so a call that has begun is never timed out or closed on.

use super::call::{self, Caller, Finished, Started};
use super::executor::{self, Share};
use super::launch::Capture;
use super::metrics::Arrival;
use super::options::Options;
use super::packing::{self, SMALLEST_STEP};
use super::plan::{self, Plan};
use super::queue::Admission;
use super::request::{Input, Request};
use super::scheduler::{HeldLane, Scheduler};
use super::waiting::{self, BatchGuard};
use crate::base::{heap, layout::Layout};
use crate::error::{CudaError, Result, bail};
use smallvec::smallvec;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

/// Roughly what a group or a request takes in allocations that cannot fail gracefully.
const BOOKKEEPING_BYTES: usize = 256;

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
pub(super) struct Group {
    requests: Range<usize>,
    pub(super) plan: Plan,
}

impl Batch {
    /// Checks the offsets, and gives the bytes of each request's input and output.
    pub(super) fn sizes(&self) -> Result<impl ExactSizeIterator<Item = (usize, usize)> + Clone> {
        if self.offsets.first() != Some(&0) || !self.offsets.is_sorted() {
            bail!(InvalidArgument, "a batch's offsets must start at 0, never fall, and end with the total of rows");
        }
        let count = self.offsets.len() - 1;
        let total = self.offsets[count];
        self.input_row.repeated(total).nbytes()?;
        self.output_row.repeated(if self.pooled { count } else { total }).nbytes()?;
        let row_in = self.input_row.nbytes()?;
        let row_out = self.output_row.nbytes()?;
        Ok(self
            .rows_of_each(0..count)
            .map(move |rows| (rows * row_in, if self.pooled { row_out } else { rows * row_out })))
    }

    fn rows(&self, requests: &Range<usize>) -> usize {
        self.offsets[requests.end] - self.offsets[requests.start]
    }

    fn rows_of_each(&self, requests: Range<usize>) -> impl ExactSizeIterator<Item = usize> + Clone {
        requests.map(|index| self.offsets[index + 1] - self.offsets[index])
    }

    pub(super) fn rows_in(&self, group: &Group) -> impl Iterator<Item = usize> + Clone {
        self.rows_of_each(group.requests.clone())
    }

    /// Plans all the work before any starts, so that a bad request fails the call with nothing done.
    pub(super) fn groups(&self, options: &Options) -> Result<Vec<Group>> {
        let fitting =
            |limit: usize, row: &Layout| Ok::<_, CudaError>(limit.checked_div(row.nbytes()?).unwrap_or(usize::MAX));
        let rows_in = fitting(options.max_input_bytes, &self.input_row)?;
        let rows_out = fitting(options.max_output_bytes, &self.output_row)?;
        let max_rows = if self.pooled { rows_in } else { rows_in.min(rows_out) };
        let max_rows = max_rows.min(options.max_packed_rows.unwrap_or(usize::MAX)).min(i32::MAX as usize);
        let max_count = options.max_packed_requests.min(if self.pooled { rows_out.max(1) } else { usize::MAX });

        let count = self.offsets.len() - 1;
        let mut groups = Vec::new();
        let mut start = 0;
        while start < count {
            let fits = |end: &usize| end - start <= max_count && self.rows(&(start..*end)) <= max_rows;
            let requests = start..(start + 2..=count).take_while(fits).last().unwrap_or(start + 1);
            let plan =
                self.plan(&requests, max_rows, max_count, options).map_err(|error| call::name_request(start, error))?;
            start = requests.end;
            heap::push(&mut groups, Group { requests, plan }, BOOKKEEPING_BYTES)?;
        }
        Ok(groups)
    }

    fn plan(&self, requests: &Range<usize>, max_rows: usize, max_count: usize, options: &Options) -> Result<Plan> {
        let mut rows = self.rows(requests);
        if max_count == 0 {
            let output = if self.pooled { self.output_row.clone() } else { self.output_row.repeated(rows) };
            return Plan::new(vec![self.input_row.repeated(rows)], Some(vec![output]), options);
        }
        if rows <= max_rows {
            rows = packing::round_up(rows, SMALLEST_STEP).min(max_rows);
        }
        let slots = requests.len().next_power_of_two().min(max_count);
        let output = self.output_row.repeated(if self.pooled { slots } else { rows });
        let mut plan = Plan::new(vec![self.input_row.repeated(rows)], Some(vec![output]), options)?;
        plan.add_offsets(slots, rows)?;
        Ok(plan)
    }

    /// The request with this index, for a pipeline with declared arrays.
    pub(super) fn request<'a>(&self, index: usize, bytes: &'a [u8]) -> Request<'a> {
        let rows = self.rows(&(index..index + 1));
        let output = if self.pooled { self.output_row.clone() } else { self.output_row.repeated(rows) };
        Request::new([Input::from_bytes(bytes, self.input_row.repeated(rows))]).expecting(vec![output])
    }
}

pub(super) async fn run(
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
        plan::check_flat("request", request, bytes_in)?;
        plan::check_flat("result", result, bytes_out)?;
    }
    if !scheduler.is_declared() {
        let mut progress = InPlace { scheduler, results, in_flight: VecDeque::new(), has_written: false };
        let outcome = progress.run_groups(requests, batch).await;
        return outcome.map_err(|error| if progress.has_written { error.after_partial_work() } else { error });
    }
    let mut all = Vec::new();
    for (index, bytes) in requests.iter().enumerate() {
        heap::push(&mut all, batch.request(index, bytes), BOOKKEEPING_BYTES)?;
    }
    for (outputs, result) in call::serve_many(scheduler, all).await?.iter().zip(results) {
        result.copy_from_slice(outputs[0].bytes()?);
    }
    Ok(())
}

/// A batch that is being written in place.
struct InPlace<'a, 'b> {
    scheduler: &'a Arc<Scheduler>,
    results: &'a mut [&'b mut [u8]],
    in_flight: VecDeque<(Started<'a>, Range<usize>)>,
    has_written: bool,
}

impl InPlace<'_, '_> {
    async fn run_groups(&mut self, requests: &[&[u8]], batch: &Batch) -> Result<()> {
        let scheduler = self.scheduler;
        let arrived = Instant::now();
        let groups = batch.groups(scheduler.options())?;
        let _batch = BatchGuard::new(scheduler);
        let mut admission = Admission::New;
        for group in groups {
            let mut lane = self.next_lane(admission).await?;
            admission = Admission::Continuing;
            let started = Instant::now();
            lane.write_staging(|staging| {
                let mut room = &mut staging[group.plan.inputs[0].clone()];
                for request in &requests[group.requests.clone()] {
                    room.split_off_mut(..request.len()).expect("the plan has room for it").copy_from_slice(request);
                }
                room.fill(0);
                executor::write_indices(staging, &group.plan, batch.rows_in(&group));
            });
            let whole = Share { rows: batch.rows(&group.requests), members: None, keep_on_device: false, wanted: None };
            let run =
                scheduler.executor.start(&mut lane, group.plan, smallvec![whole], started, Capture::OnceItRecurs)?;
            let arrival = Arrival { at: arrived, requests: group.requests.len() };
            self.in_flight.push_back((Started::Held(lane, run, arrival), group.requests));
        }
        while !self.in_flight.is_empty() {
            self.finish_oldest().await?;
        }
        Ok(())
    }

    /// Waiting for a lane while holding one could deadlock two callers, so it first finishes those that it holds.
    async fn next_lane(&mut self, admission: Admission) -> Result<HeldLane> {
        while !self.in_flight.is_empty() {
            if let Some(lane) = waiting::try_claim(self.scheduler) {
                return Ok(lane);
            }
            self.finish_oldest().await?;
        }
        waiting::claim(self.scheduler, waiting::any_lane(), admission).await
    }

    async fn finish_oldest(&mut self) -> Result<()> {
        if !self.in_flight[0].0.wait_in_place()? {
            // This thread is about to sleep, and may then run a signal's handler, so it must hold no lane.
            let held = std::mem::take(&mut self.in_flight);
            self.in_flight
                .extend(held.into_iter().map(|(started, requests)| (started.hand_over(self.scheduler), requests)));
        }
        let (oldest, requests) = self.in_flight.pop_front().expect("it is not empty");
        let finished: Finished = oldest.finish(self.scheduler, Caller::Blocking).await?;
        self.has_written = true;
        finished.read(0, |mut bytes| {
            for result in &mut self.results[requests] {
                result.copy_from_slice(bytes.split_off(..result.len()).expect("the plan has room for its results"));
            }
        })
    }
}
