//! A call whose requests are made ready, and queued, on other threads than its caller's.

use super::call::waiting::{self, BatchGuard};
use super::queue::{Admission, Start};
use super::request::{Output, Request};
use super::scheduler::{Answer, Scheduler};
use super::serving::Pipeline;
use crate::base::process;
use crate::error::Result;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

/// `finish` waits for it, and the lanes stay, until it is dropped.
pub(crate) struct Feed(BatchGuard);

/// A wait for the results of one of its requests.
pub(crate) struct Receipt(waiting::Receipt<'static>);

fn load(scheduler: &Scheduler) -> usize {
    // In a forked child the lock may be held for ever. See Note [After a fork].
    if process::forked() {
        return 0;
    }
    let backlog = scheduler.queue.backlog();
    backlog.in_line + backlog.lanes_out
}

impl Pipeline {
    pub(crate) fn feed(&self) -> Result<Feed> {
        let scheduler = self.scheduler.get()?;
        waiting::check_entry(&scheduler)?;
        BatchGuard::new(&scheduler).map(Feed)
    }

    /// The jobs that wait, and the packs that run.
    pub(crate) fn load(&self) -> usize {
        self.scheduler.borrow().map_or(0, |scheduler| load(&scheduler))
    }

    /// The first step of `finish`, for a caller that finishes several pipelines.
    pub(crate) fn refuse_new_requests(&self) -> Result<()> {
        self.begin_finishing().map(drop)
    }

    /// For a pipeline that has served only its own trials.
    pub(crate) fn forget_metrics(&self) {
        self.metrics.forget_runs();
    }

    /// Counts the error of a call that did not go through one of the pipeline's own methods.
    pub(crate) fn count_error<T>(&self, outcome: Result<T>) -> Result<T> {
        self.metrics.count_error(outcome)
    }
}

impl Feed {
    /// Like [`Pipeline::load`], but it still answers for a call that has outlasted `finish`.
    pub(crate) fn load(&self) -> usize {
        load(&self.0.0)
    }

    /// Queues one request, and starts it if a lane is free. It never waits.
    ///
    /// Its results wake `waker`, even if the receipt has not been polled.
    pub(crate) fn submit(&self, request: Request, admission: Admission, waker: Option<&Waker>) -> Result<Receipt> {
        let scheduler = &self.0.0;
        let job = scheduler.executor.job(request)?;
        let start = Start::AfterBurst { full_pack: scheduler.options().max_packed_requests };
        let start = if admission == Admission::Background { Start::AtOnce } else { start };
        Ok(Receipt(waiting::join(scheduler, [job], admission, start, waker)?.remove(0).into_owned()))
    }
}

impl Future for Receipt {
    type Output = Result<Vec<Output>>;

    fn poll(mut self: Pin<&mut Self>, task: &mut Context) -> Poll<Self::Output> {
        Pin::new(&mut self.0).poll(task).map_ok(Answer::into_copied)
    }
}
