//! Waiting without blocking a thread: one background thread polls for every future.
//!
//! The driver's host functions would need no polling, but they are skipped after a fault, which would leave the
//! waiter asleep for good. A poll meets the fault and hands it over.

use crate::base::queue::{Job, Queue};
use crate::base::{process, report, wait};
use crate::context::reclaim;
use crate::error::{CudaError, Result};
use once_cell::sync::{Lazy, OnceCell};
use parking_lot::Mutex;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Instant;

static QUEUE: Lazy<Queue<1>> = Lazy::new(Queue::new);

type Condition = Box<dyn FnMut() -> Result<bool> + Send>;

struct Watch {
    condition: Option<Condition>,
    outcome: Option<Result<()>>,
    waker: Option<Waker>,
}

/// A future that is ready once the condition says yes or fails. Dropping it drops the condition.
pub(crate) fn when<C>(condition: Result<C>) -> impl Future<Output = Result<()>> + Send + use<C>
where
    C: FnMut() -> Result<bool> + Send + 'static,
{
    let watch = Arc::new(Mutex::new(Watch { condition: None, outcome: None, waker: None }));
    let watched = condition.and_then(|condition| {
        watch.lock().condition = Some(Box::new(condition));
        let watch = Arc::downgrade(&watch);
        start()?;
        poll(move || watch.upgrade().is_none_or(|watch| check(&watch)));
        Ok(())
    });
    if let Err(error) = watched {
        watch.lock().outcome = Some(Err(error));
    }
    std::future::poll_fn(move |task| {
        if process::forked() {
            return Poll::Ready(Err(process::forked_error()));
        }
        let mut watch = watch.lock();
        watch.waker = Some(task.waker().clone());
        watch.outcome.take().map_or(Poll::Pending, Poll::Ready)
    })
}

/// Has `job` polled until it returns true. Call `start` first.
pub(crate) fn poll(job: impl FnMut() -> bool + Send + 'static) {
    QUEUE.push(0, None, Box::new(job));
}

/// A job that panics is dropped, and the others go on.
fn run(mut job: Job) -> Option<Job> {
    let _step = reclaim::PollerStep::begin();
    catch_unwind(AssertUnwindSafe(move || (!job()).then_some(job))).unwrap_or_else(|_| {
        report::warn("a panic while waking a waiter".into());
        None
    })
}

fn check(watch: &Mutex<Watch>) -> bool {
    let Some(mut condition) = watch.lock().condition.take() else { return true };
    let answer = catch_unwind(AssertUnwindSafe(&mut condition))
        .unwrap_or_else(|_| Err(CudaError::Internal("a panic while polling for the end of a wait".into())));
    if let Ok(false) = answer {
        watch.lock().condition = Some(condition);
        return false;
    }
    // The waiter may count live objects as soon as it wakes.
    drop(condition);
    let mut watch = watch.lock();
    watch.outcome = Some(answer.map(drop));
    let waker = watch.waker.take();
    drop(watch);
    // A waker can call into a runtime that is shutting down.
    if let Some(waker) = waker
        && !process::abandoned()
    {
        waker.wake();
    }
    true
}

pub(crate) fn start() -> Result<()> {
    static STARTED: OnceCell<()> = OnceCell::new();
    let work = || {
        let mut last_change = Instant::now();
        let mut seen_ticket = 0;
        while !process::abandoned() {
            let progressed = QUEUE.serve(0, |_, job| run(job));
            let next_ticket = QUEUE.next_ticket();
            if progressed || next_ticket != seen_ticket {
                last_change = Instant::now();
            }
            seen_ticket = next_ticket;
            wait::back_off(last_change);
        }
    };
    let spawn = || std::thread::Builder::new().name("cushare-poll".into()).spawn(work).map(drop);
    let started = STARTED.get_or_try_init(spawn).copied();
    started.map_err(|error| CudaError::OutOfMemory(format!("no thread could be started for async waits: {error}")))
}
