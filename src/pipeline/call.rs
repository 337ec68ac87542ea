//! The path of every request, from any language, blocking or not: check it, queue it, and wait for its results.
//!
//! With declared arrays a request becomes a job, which owns a copy of its inputs, and the core runs it. Without them
//! the body must run on the caller's thread, so the caller claims a lane, and starts its request itself.

use super::collection;
use super::executor::Run;
use super::job::{Job, Outcome, Reply};
use super::metrics::Arrival;
use super::plan::{self, Plan};
use super::planner::Extent;
use super::queue::{Admission, Start};
use super::request::{Input, Output, Request};
use super::scheduler::{HeldLane, Pack, RunningPack, Scheduler};
use super::waiting::{self, BatchGuard, Receipt};
use crate::base::{heap, wait};
use crate::error::{CudaError, Result, bail};
use futures_channel::oneshot::Receiver;
use std::collections::VecDeque;
use std::sync::Arc;

/// Roughly what the results of one request take beside their data, in allocations that cannot fail gracefully.
pub(super) const BOOKKEEPING_BYTES: usize = 512;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Caller {
    /// Its thread is free to do the work, and to wait for the GPU.
    Blocking,
    Async,
}

/// A run that a caller has started on a lane of its own.
#[expect(clippy::large_enum_variant, reason = "a box would cost every request an allocation")]
pub(super) enum Started<'a> {
    Held(HeldLane, Run, Arrival),
    /// The core has taken it over.
    Watched(Receipt<'a>),
}

/// The results of one request.
#[expect(clippy::large_enum_variant, reason = "a box would cost every request an allocation")]
pub(super) enum Finished {
    /// The caller reads them from the lane, which saves a copy.
    OnLane(HeldLane, Run),
    Copied(Vec<Output>),
}

impl<'a> Started<'a> {
    /// Has the core see the run to its end, so that the lane comes back whether or not this caller does.
    pub(super) fn hand_over(self, scheduler: &'a Arc<Scheduler>) -> Self {
        let Self::Held(lane, run, arrival) = self else { return self };
        let (reply, receiver) = Reply::new(arrival);
        RunningPack { lane, run, replies: vec![reply] }.watch();
        Self::Watched(Receipt::for_started_run(scheduler, receiver))
    }

    /// Waits on this thread, though not so long that a signal's handler would have to run. Returns whether that did.
    pub(super) fn wait_in_place(&mut self) -> Result<bool> {
        match self {
            Self::Held(lane, ..) => lane.settle(wait::time_before_interrupts()),
            Self::Watched(_) => Ok(false),
        }
    }

    /// Waits without blocking. The run stays this task's, unless the core has had to take it over.
    async fn wait_as_task(self, scheduler: &'a Arc<Scheduler>) -> Self {
        let Self::Held(lane, run, arrival) = self else { return self };
        let (reply, receiver) = Reply::new(arrival);
        let receipt = Receipt::for_started_run(scheduler, receiver);
        match collection::collect(RunningPack { lane, run, replies: vec![reply] }).await {
            Some(RunningPack { lane, run, .. }) => {
                receipt.discard();
                Self::Held(lane, run, arrival)
            }
            None => Self::Watched(receipt),
        }
    }

    pub(super) async fn finish(mut self, scheduler: &'a Arc<Scheduler>, caller: Caller) -> Result<Finished> {
        self = match caller {
            Caller::Blocking if self.wait_in_place()? => self,
            // An interpreter runs one task at a time, so there it is better that the poller copies.
            Caller::Async if !wait::is_in_interpreter() => self.wait_as_task(scheduler).await,
            _ => self.hand_over(scheduler),
        };
        match self {
            Self::Held(lane, run, arrival) => {
                scheduler.metrics.record_run(run.summary, [arrival]);
                Ok(Finished::OnLane(lane, run))
            }
            Self::Watched(receipt) => receipt.await.map(Finished::Copied),
        }
    }
}

impl Finished {
    pub(super) fn into_outputs(self) -> Outcome {
        match self {
            Self::OnLane(lane, run) => lane.scheduler.executor.scatter(&lane, &run).remove(0),
            Self::Copied(outputs) => Ok(outputs),
        }
    }

    /// Lends out the bytes of an output that has come to the host.
    pub(super) fn read<T>(&self, index: usize, read: impl FnOnce(&[u8]) -> T) -> Result<T> {
        match self {
            Self::OnLane(lane, run) => {
                lane.scheduler.executor.program.check_verdict(lane.index, &run.plan, 0)?;
                Ok(lane.read_results(|all| read(&all[run.plan.outputs[index].clone()])))
            }
            Self::Copied(outputs) => outputs[index].bytes().map(read),
        }
    }
}

/// Checks a request against the declared arrays, bar its values.
fn measure(scheduler: &Scheduler, request: &mut Request) -> Result<Extent> {
    scheduler.executor.planner.check_arrays(request)?;
    scheduler.executor.planner.measure(request, scheduler.options())
}

pub(super) fn make_job(
    scheduler: &Scheduler,
    mut request: Request,
    arrival: Arrival,
) -> Result<(Job, Receiver<Outcome>)> {
    let extent = measure(scheduler, &mut request)?;
    let arrival = Arrival { requests: request.slots(), ..arrival };
    let Request { inputs, outputs, keep_on_device, members } = request;
    let inputs = inputs.into_iter().map(Input::into_owned).collect::<Result<_>>()?;
    let request = Request { inputs, outputs, keep_on_device, members };
    // The copy is what is checked, since another thread could change the caller's array.
    scheduler.executor.planner.declaration.check_values(&request)?;
    let (reply, receiver) = Reply::new(arrival);
    Ok((Job { request, extent, reply }, receiver))
}

fn plan_undeclared(scheduler: &Scheduler, request: &Request) -> Result<Plan> {
    scheduler.executor.planner.check_arrays(request)?;
    scheduler.executor.planner.plan_unpacked(request, &Default::default(), scheduler.options())
}

/// Makes every check of a request that can be made before it runs.
pub(super) fn check(scheduler: &Scheduler, request: &mut Request) -> Result<()> {
    if !scheduler.is_declared() {
        return plan_undeclared(scheduler, request).map(drop);
    }
    measure(scheduler, request)?;
    scheduler.executor.planner.declaration.check_values(request)
}

async fn start_on_caller<'a>(
    scheduler: &'a Arc<Scheduler>,
    request: &Request<'_>,
    arrival: Arrival,
    admission: Admission,
) -> Result<Started<'a>> {
    let plan = plan_undeclared(scheduler, request)?;
    let rows = std::iter::once(plan.first_extent());
    let mut lane = waiting::claim(scheduler, waiting::any_lane(), admission).await?;
    let run = wait::detached(|| scheduler.executor.run(&mut lane, plan, &[request], rows))?;
    Ok(Started::Held(lane, run, arrival))
}

pub(super) async fn serve(scheduler: &Arc<Scheduler>, request: Request<'_>, caller: Caller) -> Result<Finished> {
    let arrival = Arrival::now();
    if !scheduler.is_declared() {
        return start_on_caller(scheduler, &request, arrival, Admission::New).await?.finish(scheduler, caller).await;
    }
    let job = make_job(scheduler, request, arrival)?;
    let start = match caller {
        Caller::Blocking => Start::AtOnce,
        Caller::Async => Start::AfterBurst { full_pack: scheduler.options().max_packed_requests },
    };
    let (mut receipts, mut packs) = waiting::join(scheduler, [job], Admission::New, start)?;
    let receipt = receipts.remove(0);
    // There are packs only if lanes were free, and then nearly always one, of this request alone. The body of any other
    // stays off this thread: a Ctrl-C that landed in it would be lost when the pack is tried again, or go to a stranger.
    let is_own = |pack: &Pack| caller == Caller::Blocking && receipt.is_alone_in(pack);
    let own_pack = packs.iter().position(is_own).map(|index| packs.remove(index));
    packs.into_iter().for_each(Pack::start_without_blocking);
    if let Some(flight) = own_pack.and_then(Pack::start) {
        flight.wait();
    }
    receipt.await.map(Finished::Copied)
}

/// Like `serve`, with each result's bytes written to one of `results`.
pub(super) async fn serve_into(
    scheduler: &Arc<Scheduler>,
    request: Request<'_>,
    results: &mut [&mut [u8]],
    caller: Caller,
) -> Result<()> {
    let Some(layouts) = request.outputs.as_ref().filter(|layouts| layouts.len() == results.len()) else {
        bail!(InvalidArgument, "the request must expect one output for each of the {} results", results.len());
    };
    for (layout, result) in layouts.iter().zip(&*results) {
        plan::check_flat("result", result, layout.nbytes()?)?;
    }
    let finished = serve(scheduler, request.keep_on_device(false), caller).await?;
    for (index, result) in results.iter_mut().enumerate() {
        finished.read(index, |bytes| result.copy_from_slice(bytes))?;
    }
    Ok(())
}

/// Says which request of many an error is about.
pub(super) fn name_request(index: usize, error: CudaError) -> CudaError {
    let locate = |cause| format!("request {index} of the batch: {cause}");
    match error {
        CudaError::InvalidArgument(cause) => CudaError::InvalidArgument(locate(cause)),
        CudaError::TooLarge(cause) => CudaError::TooLarge(locate(cause)),
        other => other,
    }
}

/// Serves many requests. All are checked before any starts, and the results come all together or not at all.
pub(super) async fn serve_many(scheduler: &Arc<Scheduler>, mut requests: Vec<Request<'_>>) -> Result<Vec<Vec<Output>>> {
    let arrival = Arrival::now();
    heap::require_room(requests.len(), BOOKKEEPING_BYTES)?;
    for (index, request) in requests.iter_mut().enumerate() {
        check(scheduler, request).map_err(|error| name_request(index, error))?;
    }
    let _batch = BatchGuard::new(scheduler);
    let options = scheduler.options();
    let per_pack = if scheduler.is_declared() { options.max_packed_requests.max(1) } else { 1 };
    // A pack for each lane, and one more, so that a lane which comes free finds a full one.
    let most_pending = (options.lanes + 1) * per_pack;

    let mut results = heap::with_capacity(requests.len())?;
    let mut requests = requests.into_iter();
    let mut pending = VecDeque::new();
    let mut admission = Admission::New;
    loop {
        if requests.len() == 0 || pending.len() + per_pack > most_pending {
            let Some(oldest) = pending.pop_front() else { return Ok(results) };
            let finished = Started::finish(oldest, scheduler, Caller::Async).await;
            results
                .push(finished.and_then(Finished::into_outputs).map_err(|error| name_request(results.len(), error))?);
            continue;
        }
        if scheduler.is_declared() {
            let jobs = requests.by_ref().take(per_pack).map(|request| make_job(scheduler, request, arrival));
            let (receipts, packs) =
                waiting::join(scheduler, jobs.collect::<Result<Vec<_>>>()?, admission, Start::AtOnce)?;
            pending.extend(receipts.into_iter().map(Started::Watched));
            packs.into_iter().for_each(Pack::start_without_blocking);
        } else if let Some(request) = requests.next() {
            pending.push_back(start_on_caller(scheduler, &request, arrival, admission).await?.hand_over(scheduler));
        }
        admission = Admission::Continuing;
    }
}
