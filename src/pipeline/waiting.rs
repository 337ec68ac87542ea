//! A caller's side of the queue: waiting for a lane or for a job's results, as a task or on a blocked thread.
//!
//! Every wait is a future, and dropping it cancels. A blocking call polls the same future on its own thread.

use super::holders;
use super::job::{Job, Outcome};
use super::queue::{Admission, Claim, Joined, Refusal, Start, Ticket, Wanted};
use super::request::Output;
use super::scheduler::{HeldLane, Pack, Scheduler};
use crate::base::{process, wait};
use crate::context::reclaim::{self, JobKind};
use crate::error::{CudaError, Result, bail};
use crate::stream::capture;
use futures_channel::oneshot::Receiver;
use smallvec::SmallVec;
use std::borrow::Cow;
use std::cell::Cell;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Instant;

thread_local! {
    /// A thread gets the lane that it had last, whose memory is in its cache and whose graphs fit its requests.
    static LAST_LANE: Cell<usize> = const { Cell::new(usize::MAX) };
}

pub(super) fn any_lane() -> Wanted {
    Wanted::Any { preferred: LAST_LANE.get() }
}

pub(super) fn check_entry(scheduler: &Scheduler) -> Result<()> {
    scheduler.check()?;
    if capture::is_inside_body() {
        bail!(InvalidArgument, "a pipeline's body cannot run a pipeline: a graph could not repeat that");
    }
    Ok(())
}

pub(super) fn explain(scheduler: &Scheduler, refusal: Refusal) -> CudaError {
    match refusal {
        Refusal::Full => CudaError::Timeout(format!(
            "the pipeline's queue is full, at its max_waiting of {}: shed load, or try again later",
            scheduler.options().max_waiting.unwrap_or_default()
        )),
        Refusal::Finishing => CudaError::Closed("the pipeline is finishing, so it takes no new request".into()),
        Refusal::Closed => Scheduler::closed_error(),
    }
}

fn deadline(scheduler: &Scheduler, admission: Admission) -> Option<Instant> {
    if admission.is_first() { Instant::now().checked_add(scheduler.options().lane_timeout?) } else { None }
}

/// Blocks this thread on a future that needs the `wanted` lane.
pub(super) fn block_on<T>(scheduler: &Scheduler, wanted: Wanted, future: impl Future<Output = Result<T>>) -> Result<T> {
    let mut future = pin!(future);
    if let Poll::Ready(result) = wait::poll_once(future.as_mut()) {
        return result;
    }
    // With a time-out, that ends a hopeless wait.
    let blocked = if scheduler.options().lane_timeout.is_none() { scheduler.holders.block_this_thread() } else { None };
    loop {
        let next_check = blocked.as_ref().map(|_| Instant::now() + holders::PATIENCE);
        if let Some(result) = wait::block_on(future.as_mut(), next_check)? {
            return result;
        }
        if let Some(blocked) = &blocked {
            blocked.check(wanted)?;
        }
    }
}

/// A wait for a lane to use on the caller's own thread.
pub(super) struct LaneClaim<'a> {
    scheduler: &'a Arc<Scheduler>,
    wanted: Wanted,
    admission: Admission,
    ticket: Option<Ticket>,
    deadline: Option<Instant>,
}

pub(super) fn claim(scheduler: &Arc<Scheduler>, wanted: Wanted, admission: Admission) -> LaneClaim<'_> {
    LaneClaim { scheduler, wanted, admission, ticket: None, deadline: None }
}

/// A lane for a later part of a call, if one is free now.
pub(super) fn try_claim(scheduler: &Arc<Scheduler>) -> Option<HeldLane> {
    scheduler.queue.try_take(any_lane()).map(|lane| scheduler.hold(lane))
}

impl LaneClaim<'_> {
    /// Returns whether it had a place in the queue.
    fn leave(&mut self) -> bool {
        let Some(ticket) = self.ticket.take().filter(|_| !process::forked()) else { return false };
        let (_, packs) = self.scheduler.queue.leave(ticket);
        self.scheduler.start_on_workers(packs);
        true
    }

    fn advance(&mut self, task: &mut Context) -> Poll<Result<HeldLane>> {
        let scheduler = self.scheduler;
        check_entry(scheduler)?;
        let answer = match self.ticket {
            Some(ticket) => scheduler.queue.poll_claim(ticket, self.wanted, task.waker()),
            None => {
                let set_deadline = || {
                    self.deadline = deadline(scheduler, self.admission);
                    self.deadline
                };
                match scheduler.queue.claim(self.wanted, self.admission, task.waker(), set_deadline) {
                    Ok(Claim::Granted(lane)) => Poll::Ready(Ok(lane)),
                    Ok(Claim::Queued(ticket)) => {
                        self.ticket = Some(ticket);
                        scheduler.note_waits(usize::from(matches!(self.wanted, Wanted::Any { .. })));
                        Poll::Pending
                    }
                    Err(refusal) => Poll::Ready(Err(refusal)),
                }
            }
        };
        if answer.is_pending() && self.deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            return Poll::Ready(Err(scheduler.timeout_error()));
        }
        let answer = ready!(answer);
        self.ticket = None;
        let lane = answer.map_err(|refusal| explain(scheduler, refusal))?;
        LAST_LANE.set(lane.index);
        Poll::Ready(Ok(scheduler.hold(lane)))
    }
}

impl Future for LaneClaim<'_> {
    type Output = Result<HeldLane>;

    fn poll(mut self: Pin<&mut Self>, task: &mut Context) -> Poll<Self::Output> {
        let result = ready!(self.advance(task));
        self.leave();
        Poll::Ready(result)
    }
}

impl Drop for LaneClaim<'_> {
    fn drop(&mut self) {
        if self.leave() {
            self.scheduler.metrics.record_cancellation();
        }
    }
}

/// A wait for results that the core will deliver.
pub(crate) struct Receipt<'a> {
    scheduler: Cow<'a, Arc<Scheduler>>,
    /// There is none for a run that never queued as a job.
    ticket: Option<Ticket>,
    /// There is none once it has answered.
    receiver: Option<Receiver<Outcome>>,
}

impl<'a> Receipt<'a> {
    pub(super) fn for_started_run(scheduler: &'a Arc<Scheduler>, receiver: Receiver<Outcome>) -> Self {
        Self { scheduler: Cow::Borrowed(scheduler), ticket: None, receiver: Some(receiver) }
    }

    #[cfg(feature = "encoder")]
    pub(super) fn into_owned(mut self) -> Receipt<'static> {
        Receipt {
            scheduler: Cow::Owned(Arc::clone(&self.scheduler)),
            ticket: self.ticket,
            receiver: self.receiver.take(),
        }
    }

    /// Whether the pack holds this request, and no other.
    pub(super) fn is_alone_in(&self, pack: &Pack) -> bool {
        match (pack.only_job(), &self.receiver) {
            (Some(job), Some(receiver)) => job.reply.goes_to(receiver),
            _ => false,
        }
    }

    /// For a caller that has got its results another way, so that nothing counts as cancelled.
    pub(super) fn discard(mut self) {
        self.receiver = None;
    }
}

type Receipts<'a> = SmallVec<[Receipt<'a>; 1]>;

/// Queues the jobs of one call. Gives a receipt for each, and the packs that found a lane free, for the caller to start.
pub(super) fn join(
    scheduler: &Arc<Scheduler>,
    jobs: impl IntoIterator<Item = (Job, Receiver<Outcome>)>,
    admission: Admission,
    start: Start,
) -> Result<(Receipts<'_>, SmallVec<[Pack; 1]>)> {
    check_entry(scheduler)?;
    let (jobs, receivers): (SmallVec<[_; 1]>, SmallVec<[_; 1]>) = jobs.into_iter().unzip();
    let joined = scheduler.queue.join(jobs, admission, deadline(scheduler, admission), start);
    let (Joined { tickets, began_burst }, packs) = joined.map_err(|refusal| explain(scheduler, refusal))?;
    let packs = scheduler.packs(packs);
    let left_waiting = tickets.len().saturating_sub(packs.iter().map(Pack::request_count).sum());
    if left_waiting > 0 {
        scheduler.note_waits(left_waiting);
    }
    if began_burst {
        scheduler.watch_burst();
    }
    let receipt = |(ticket, receiver)| Receipt {
        scheduler: Cow::Borrowed(scheduler),
        ticket: Some(ticket),
        receiver: Some(receiver),
    };
    Ok((tickets.into_iter().zip(receivers).map(receipt).collect(), packs))
}

impl Future for Receipt<'_> {
    type Output = Result<Vec<Output>>;

    fn poll(mut self: Pin<&mut Self>, task: &mut Context) -> Poll<Outcome> {
        if process::forked() {
            return Poll::Ready(Err(process::forked_error()));
        }
        let receiver = self.receiver.as_mut().expect("a future is not polled after its end");
        let answer = ready!(Pin::new(receiver).poll(task));
        self.receiver = None;
        Poll::Ready(
            answer.unwrap_or_else(|_| bail!(Internal, "the pipeline's scheduler failed, and dropped this request")),
        )
    }
}

impl Drop for Receipt<'_> {
    fn drop(&mut self) {
        let Some(mut receiver) = self.receiver.take() else { return };
        if process::forked() {
            return std::mem::forget(receiver);
        }
        self.scheduler.metrics.record_cancellation();
        if let Some(ticket) = self.ticket {
            let (_, packs) = self.scheduler.queue.leave(ticket);
            self.scheduler.start_on_workers(packs);
        }
        // A run that has started goes on, and `drain` must wait for what it holds.
        let mut is_over = move || !matches!(receiver.try_recv(), Ok(None));
        if !is_over() {
            reclaim::poll(JobKind::Polling, is_over);
        }
    }
}

/// Lets a call queue its parts in turn, with no time-out between them, until it is dropped.
pub(super) struct BatchGuard<'a>(&'a Scheduler);

impl<'a> BatchGuard<'a> {
    pub(super) fn new(scheduler: &'a Scheduler) -> Self {
        scheduler.queue.begin_batch();
        Self(scheduler)
    }
}

impl Drop for BatchGuard<'_> {
    fn drop(&mut self) {
        if !process::forked() {
            self.0.queue.end_batch();
        }
    }
}
