//! The path of every call, from any language, blocking or not, for one job or for many.
//!
//! A caller whose jobs make one pack, and who finds a lane free, would get that lane from the queue at once. So it
//! takes the lane and starts the pack itself, which saves copying its arrays and waking another thread.
//! Where callers never share a pack, a blocking one that must queue asks for the lane too. With many more threads than
//! lanes, that is over twice as fast as having the one poller start and deliver every run.

use super::waiting::{self, BatchGuard, Receipt};
use crate::base::{heap, wait};
use crate::error::{CudaError, Result, bail};
use crate::pipeline::lane::Run;
use crate::pipeline::pack::{self, Job, Needs};
use crate::pipeline::queue::{Admission, Start};
use crate::pipeline::request::{Output, Request};
use crate::pipeline::scheduler::{Answer, HeldLane, RunningPack, Scheduler};
use smallvec::{SmallVec, smallvec};
use std::collections::VecDeque;
use std::sync::Arc;

/// Roughly what a job and its results take beside their data, in allocations that cannot fail gracefully.
const BOOKKEEPING_BYTES: usize = 512;

type Jobs<'a> = SmallVec<[Job<'a>; 1]>;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Caller {
    /// Its thread is free to call the body, and to wait for the GPU.
    Blocking,
    Async,
}

/// The results of a call's jobs, in order.
#[expect(clippy::large_enum_variant, reason = "a box would cost every request an allocation")]
pub(crate) enum Served {
    OnLane(HeldLane, Run),
    Copied(Vec<Vec<Output>>),
}

impl Served {
    pub(crate) fn into_outputs(self) -> Result<Vec<Vec<Output>>> {
        let (lane, run) = match self {
            Self::OnLane(lane, run) => (lane, run),
            Self::Copied(all) => return Ok(all),
        };
        let count = run.shares.len();
        let outcomes = lane.scheduler.executor.scatter(&lane, &run).into_iter().enumerate();
        outcomes.map(|(index, outcome)| outcome.map_err(|error| name_if_many(index, count, error))).collect()
    }

    /// Writes every output of each job in turn, or none. Each of `results` has been seen to have the right size.
    pub(crate) fn write_to(self, results: &mut [&mut [u8]]) -> Result<()> {
        match self {
            Self::OnLane(lane, run) => lane.scheduler.executor.scatter_into(&lane, &run, results),
            Self::Copied(all) => {
                for (output, result) in all.iter().flatten().zip(results) {
                    result.copy_from_slice(output.bytes()?);
                }
                Ok(())
            }
        }
    }
}

fn name_if_many(index: usize, count: usize, error: CudaError) -> CudaError {
    if count > 1 { name_request(index, error) } else { error }
}

fn name_request(index: usize, error: CudaError) -> CudaError {
    let locate = |cause| format!("request {index} of the batch: {cause}");
    match error {
        CudaError::InvalidArgument(cause) => CudaError::InvalidArgument(locate(cause)),
        CudaError::TooLarge(cause) => CudaError::TooLarge(locate(cause)),
        other => other,
    }
}

/// Converts each of a call's requests, and says which one an error is about.
pub(crate) fn for_each_request<T, U>(
    requests: impl IntoIterator<Item = T, IntoIter: ExactSizeIterator>,
    convert: impl Fn(T) -> Result<U>,
) -> Result<Vec<U>> {
    let requests = requests.into_iter();
    let mut converted = heap::with_capacity(requests.len())?;
    heap::require_room(requests.len(), BOOKKEEPING_BYTES)?;
    for (index, request) in requests.enumerate() {
        converted.push(convert(request).map_err(|error| name_request(index, error))?);
    }
    Ok(converted)
}

pub(crate) async fn one(scheduler: &Arc<Scheduler>, request: Request<'_>, caller: Caller) -> Result<Vec<Output>> {
    let job = scheduler.executor.job(request)?;
    Ok(jobs(scheduler, smallvec![job], caller).await?.into_outputs()?.remove(0))
}

/// Like `one`, with each result's bytes written to one of `results`.
pub(crate) async fn one_into(
    scheduler: &Arc<Scheduler>,
    request: Request<'_>,
    results: &mut [&mut [u8]],
    caller: Caller,
) -> Result<()> {
    let Some(layouts) = request.outputs.as_ref().filter(|layouts| layouts.len() == results.len()) else {
        bail!(InvalidArgument, "the request must expect one output for each of the {} results", results.len());
    };
    for (layout, result) in layouts.iter().zip(&*results) {
        pack::check_flat("result", result, layout.nbytes()?)?;
    }
    let job = scheduler.executor.job(request.keep_on_device(false))?;
    jobs(scheduler, smallvec![job], caller).await?.write_to(results)
}

/// All are checked before any starts.
pub(crate) async fn many(
    scheduler: &Arc<Scheduler>,
    requests: Vec<Request<'_>>,
    caller: Caller,
) -> Result<Vec<Vec<Output>>> {
    let all = for_each_request(requests, |request| scheduler.executor.job(request))?;
    jobs(scheduler, all.into(), caller).await?.into_outputs()
}

/// Serves the jobs of one call. Their results come all together or not at all.
pub(crate) async fn jobs(scheduler: &Arc<Scheduler>, mut jobs: Jobs<'_>, caller: Caller) -> Result<Served> {
    waiting::check_entry(scheduler)?;
    // A task's job that can share a pack waits for others. See Note [Bursts].
    if !pack::is_one_pack(&jobs) || (caller == Caller::Async && jobs[0].extent().is_some()) {
        return queue_in_turn(scheduler, jobs, caller).await;
    }
    let waits_for_lane = caller == Caller::Blocking && scheduler.executor.packing.is_none();
    let lane = match scheduler.take_idle() {
        Some(lane) => lane,
        None if waits_for_lane => waiting::queue_for_lane(scheduler, None).await?,
        None => return queue_in_turn(scheduler, jobs, caller).await,
    };
    match start_own_pack(lane, &mut jobs, caller)? {
        Some((lane, run)) => wait_for_run(scheduler, lane, run, caller).await,
        None => queue_in_turn(scheduler, jobs, caller).await,
    }
}

/// There is none if a worker must start the jobs.
fn start_own_pack(mut lane: HeldLane, jobs: &mut [Job], caller: Caller) -> Result<Option<(HeldLane, Run)>> {
    let (state, executor) = lane.with_executor();
    if let (Caller::Async, Needs::OwnRun(plan)) = (caller, &jobs[0].needs)
        && !state.commit_to_quick_replay(&executor.program, plan)
    {
        return Ok(None);
    }
    let plan = executor.plan(state, jobs)?;
    match executor.run(state, plan, jobs) {
        Ok(run) => Ok(Some((lane, run))),
        // A worker will try each of them alone.
        Err(error) if jobs.len() > 1 && !error.is_interruption() => Ok(None),
        Err(error) => Err(error),
    }
}

/// Waits for a run that this caller has started. A lane never depends on a caller that may be absent.
pub(crate) async fn wait_for_run(
    scheduler: &Arc<Scheduler>,
    mut lane: HeldLane,
    run: Run,
    caller: Caller,
) -> Result<Served> {
    // A thread that has signals to handle leaves a long wait to the poller.
    if caller == Caller::Blocking && lane.settle(wait::time_before_interrupts())? {
        return Ok(Served::OnLane(lane, run));
    }
    let count = run.shares.len().max(1);
    let (replies, receipts): (_, SmallVec<[_; 1]>) = (0..count).map(|_| Receipt::new(scheduler)).unzip();
    // An interpreter runs one task at a time, so there it is better that the poller copies.
    let lends_lane = caller == Caller::Async && !wait::is_in_interpreter();
    RunningPack { lane, run, replies, lends_lane }.watch();
    let mut all = Vec::new();
    for receipt in receipts {
        match receipt.await.map_err(|error| name_if_many(all.len(), count, error))? {
            Answer::OnLane(lane, run) => return Ok(Served::OnLane(lane, run)),
            answer => all.push(answer.into_copied()),
        }
    }
    Ok(Served::Copied(all))
}

/// How many of a call's jobs join the queue together.
pub(crate) fn jobs_in_a_turn(scheduler: &Scheduler, jobs: &[Job]) -> usize {
    if jobs.first().and_then(Job::extent).is_some() { scheduler.options().max_packed_requests } else { 1 }
}

/// Queues the jobs a few packs at a time, so that other callers are served meanwhile.
async fn queue_in_turn(scheduler: &Arc<Scheduler>, jobs: Jobs<'_>, caller: Caller) -> Result<Served> {
    let count = jobs.len();
    let per_turn = jobs_in_a_turn(scheduler, &jobs);
    // A pack for each lane, and one more, so that a lane which comes free finds a full one.
    let most_pending = (scheduler.options().lanes + 1) * per_turn;
    let is_lone_task = caller == Caller::Async && count == 1;
    let start = if is_lone_task { Start::AfterBurst { full_pack: per_turn } } else { Start::AtOnce };
    let _batch = if count > per_turn { Some(BatchGuard::new(scheduler)?) } else { None };

    let mut all = heap::with_capacity(count)?;
    let mut jobs = jobs.into_iter();
    let mut pending = VecDeque::new();
    let mut admission = Admission::New;
    loop {
        while jobs.len() > 0 && pending.len() + per_turn <= most_pending {
            pending.extend(waiting::join(scheduler, jobs.by_ref().take(per_turn), admission, start, None)?);
            admission = Admission::Continuing;
        }
        let Some(oldest) = pending.pop_front() else { return Ok(Served::Copied(all)) };
        all.push(oldest.await.map_err(|error| name_if_many(all.len(), count, error))?.into_copied());
    }
}
