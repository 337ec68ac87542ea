//! Joining the queue, and waiting for the answer as a task or on a blocked thread.

use crate::base::{process, wait};
use crate::context::reclaim::{self, JobKind};
use crate::error::{Result, bail};
use crate::pipeline::pack::Job;
use crate::pipeline::queue::reply::{self, Receiver};
use crate::pipeline::queue::{Admission, Start, Ticket};
use crate::pipeline::scheduler::{Answer, HeldLane, Reply, Scheduler, holders};
use crate::stream::capture;
use smallvec::SmallVec;
use std::borrow::Cow;
use std::pin::{Pin, pin};
use std::sync::{Arc, atomic::Ordering::Relaxed};
use std::task::{Context, Poll, Waker, ready};
use std::time::Instant;

pub(crate) fn check_entry(scheduler: &Scheduler) -> Result<()> {
    scheduler.check()?;
    if capture::is_inside_body() {
        bail!(InvalidArgument, "a pipeline's body cannot run a pipeline: a graph could not repeat that");
    }
    Ok(())
}

/// Blocks this thread on a future that needs any lane, or else the only one that will do.
pub(crate) fn block_on<T>(
    scheduler: &Scheduler,
    only_lane: Option<usize>,
    future: impl Future<Output = Result<T>>,
) -> Result<T> {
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
            blocked.check(only_lane)?;
        }
    }
}

/// A wait for a job's answer.
pub(crate) struct Receipt<'a> {
    scheduler: Cow<'a, Arc<Scheduler>>,
    /// There is none for a job that found a lane free.
    ticket: Option<Ticket>,
    /// There is none once it has answered.
    receiver: Option<Receiver<Result<Answer>>>,
}

impl<'a> Receipt<'a> {
    pub(crate) fn new(scheduler: &'a Arc<Scheduler>) -> (Reply, Self) {
        let (reply, receiver) = reply::channel();
        (reply, Self { scheduler: Cow::Borrowed(scheduler), ticket: None, receiver: Some(receiver) })
    }

    #[cfg(feature = "encoder")]
    pub(crate) fn into_owned(mut self) -> Receipt<'static> {
        let scheduler = Cow::Owned(Arc::clone(&self.scheduler));
        Receipt { scheduler, ticket: self.ticket, receiver: self.receiver.take() }
    }
}

/// Queues the jobs of one call, and gives a receipt for each. Their answers wake `waker`, even before any poll.
pub(crate) fn join<'a, 'b>(
    scheduler: &'a Arc<Scheduler>,
    jobs: impl IntoIterator<Item = Job<'b>>,
    admission: Admission,
    start: Start,
    waker: Option<&Waker>,
) -> Result<SmallVec<[Receipt<'a>; 1]>> {
    let mut queued = SmallVec::<[_; 1]>::new();
    let mut receivers = SmallVec::<[_; 1]>::new();
    for job in jobs {
        let (reply, receiver) = reply::channel();
        if let Some(waker) = waker {
            _ = receiver.poll(waker);
        }
        queued.push((job.into_owned()?, reply));
        receivers.push(receiver);
    }
    check_entry(scheduler)?;
    let tickets = scheduler.join(queued, admission, start)?;
    let receipt = |(ticket, receiver)| Receipt {
        scheduler: Cow::Borrowed(scheduler),
        ticket: Some(ticket),
        receiver: Some(receiver),
    };
    Ok(tickets.into_iter().zip(receivers).map(receipt).collect())
}

/// Gets a lane for the caller to keep: any, or else the only one that will do.
pub(crate) async fn keep_lane(scheduler: &Arc<Scheduler>, only_lane: Option<usize>) -> Result<HeldLane> {
    check_entry(scheduler)?;
    if only_lane.is_none()
        && let Some(lane) = scheduler.take_idle()
    {
        return Ok(lane);
    }
    queue_for_lane(scheduler, only_lane).await
}

/// Queues a job that keeps its lane.
pub(crate) async fn queue_for_lane(scheduler: &Arc<Scheduler>, only_lane: Option<usize>) -> Result<HeldLane> {
    // `finish` then knows of this caller while it is absent.
    let _call = BatchGuard::new(scheduler)?;
    let mut admission = only_lane.map_or(Admission::New, Admission::ForLane);
    let began = Instant::now();
    let is_out_of_time = || scheduler.options().lane_timeout.is_some_and(|timeout| began.elapsed() >= timeout);
    loop {
        let answer = join(scheduler, [Job::for_lane()], admission, Start::AtOnce, None)?.remove(0).await?;
        scheduler.lapses_in_a_row.store(0, Relaxed);
        match answer {
            Answer::Lane(lane) => return scheduler.check().map(|()| lane),
            // Each new place in the queue has a deadline of its own, which a caller who is always late would never meet.
            _ if only_lane.is_none() && is_out_of_time() => {
                scheduler.check()?;
                return scheduler.take_idle().ok_or_else(|| scheduler.timed_out());
            }
            _ => admission = only_lane.map_or(Admission::Resumed, Admission::ForLane),
        }
    }
}

impl Future for Receipt<'_> {
    type Output = Result<Answer>;

    fn poll(mut self: Pin<&mut Self>, task: &mut Context) -> Poll<Result<Answer>> {
        if process::forked() {
            return Poll::Ready(Err(process::forked_error()));
        }
        let answer = ready!(self.receiver.as_ref().expect("a future is not polled after its end").poll(task.waker()));
        self.receiver = None;
        Poll::Ready(
            answer.unwrap_or_else(|| bail!(Internal, "the pipeline's scheduler failed, and dropped this request")),
        )
    }
}

impl Drop for Receipt<'_> {
    fn drop(&mut self) {
        let Some(receiver) = self.receiver.take() else { return };
        if process::forked() {
            return std::mem::forget(receiver);
        }
        self.scheduler.executor.metrics.record_cancellation();
        // This also takes the caller's waker away, so that leaving wakes no one.
        let is_over = move || receiver.poll(Waker::noop()).is_ready();
        if is_over() || self.ticket.is_some_and(|ticket| self.scheduler.queue.leave(ticket).is_some()) {
            return;
        }
        // A run that has started goes on, and `drain` must wait for what it holds.
        reclaim::poll(JobKind::Polling, is_over);
    }
}

/// Lets a call queue its parts in turn. `finish` waits for it, and the lanes stay, until it is dropped.
pub(crate) struct BatchGuard(pub(crate) Arc<Scheduler>);

impl BatchGuard {
    pub(crate) fn new(scheduler: &Arc<Scheduler>) -> Result<Self> {
        scheduler.queue.begin_batch().map_err(|refusal| scheduler.explain(refusal))?;
        Ok(Self(scheduler.clone()))
    }
}

impl Drop for BatchGuard {
    fn drop(&mut self) {
        if !process::forked() {
            self.0.queue.end_batch();
        }
    }
}
