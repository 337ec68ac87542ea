//! Freeing in the background.
//!
//! A destructor may run on any thread, under any context, and inside anyone's capture. So it calls no driver
//! function: it leaves a job here, for threads that have no context or capture of their own.

use crate::base::queue::{Job, Queue};
use crate::base::stats::{self, Counter, Stats};
use crate::base::{process, report, wait};
use crate::error::{Result, bail};
use parking_lot::Mutex;
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed, Ordering::SeqCst};
use std::time::{Duration, Instant};

/// Which thread runs a job.
#[derive(Clone, Copy)]
pub(crate) enum JobKind {
    /// The job never waits.
    Polling,
    /// The driver makes the job wait for every stream, which must not hold up the others.
    Blocking,
}

static QUEUE: LazyLock<Queue<2>> = LazyLock::new(Queue::new);
/// How long a wait for frees puts up with another library's capture, which may be the waiter's own.
const CAPTURE_PATIENCE: Duration = Duration::from_secs(2);
static LAST_HELD_BY_CAPTURE: Mutex<Option<Instant>> = Mutex::new(None);
static WAITERS: AtomicUsize = AtomicUsize::new(0);
thread_local!(static RUNNING_TICKET: Cell<Option<u64>> = const { Cell::new(None) });

/// Has `job` polled until it returns true.
pub(crate) fn poll(kind: JobKind, job: impl FnMut() -> bool + Send + 'static) {
    static STARTED: [AtomicBool; 2] = [const { AtomicBool::new(false) }; 2];
    if process::abandoned() {
        return std::mem::forget(job);
    }
    let worker = kind as usize;
    QUEUE.push(worker, RUNNING_TICKET.get(), Box::new(job));
    if !STARTED[worker].load(Relaxed) && !STARTED[worker].swap(true, Relaxed) {
        let thread = std::thread::Builder::new().name("cushare-free".into()).spawn(move || work(worker));
        if let Err(error) = thread {
            STARTED[worker].store(false, Relaxed);
            report::warn(format!(
                "no thread could be started to free memory, so that waits for the next drop: {error}"
            ));
        }
    }
}

/// Has `job` run once.
pub(crate) fn once(kind: JobKind, job: impl FnOnce() + Send + 'static) {
    let mut job = Some(job);
    poll(kind, move || {
        if let Some(job) = job.take() {
            job();
        }
        true
    });
}

fn work(worker: usize) {
    let mut last_progress = Instant::now();
    while !process::abandoned() {
        let mut started = None;
        let progressed = QUEUE.serve(worker, |ticket, job| {
            started.get_or_insert_with(Instant::now);
            run(ticket, job)
        });
        // Resting lets drops gather, and keeps a long list of waiting jobs from hogging the driver's locks.
        let rest = if progressed {
            last_progress = Instant::now();
            Duration::ZERO
        } else {
            (last_progress.elapsed() / 4).min(Duration::from_millis(1))
                + started.map_or(Duration::ZERO, |at| at.elapsed())
        };
        std::thread::sleep(rest.clamp(Duration::from_micros(50), Duration::from_millis(50)));
    }
}

fn run(ticket: u64, mut job: Job) -> Option<Job> {
    RUNNING_TICKET.set(Some(ticket));
    catch_unwind(AssertUnwindSafe(move || (!job()).then_some(job))).unwrap_or_else(|_| {
        Counter::DestructorErrors.add(1);
        report::warn("a panic while freeing an object".into());
        None
    })
}

/// The poller thread may hold the last reference to an object just after it has woken that object's user, who then
/// drops the object and drains. So a drain first waits for the end of the poller's present step.
pub(crate) struct PollerStep(());

/// Odd during a step.
static POLLER_STEPS: AtomicUsize = AtomicUsize::new(0);
thread_local!(static IS_POLLER: Cell<bool> = const { Cell::new(false) });

impl PollerStep {
    pub(crate) fn begin() -> Self {
        IS_POLLER.set(true);
        POLLER_STEPS.fetch_add(1, SeqCst);
        Self(())
    }

    fn wait_for_end() -> Result<()> {
        let seen = POLLER_STEPS.load(SeqCst);
        if seen.is_multiple_of(2) || IS_POLLER.get() {
            return Ok(());
        }
        wait::until(|| Ok(POLLER_STEPS.load(SeqCst) != seen || process::abandoned()))
    }
}

impl Drop for PollerStep {
    fn drop(&mut self) {
        POLLER_STEPS.fetch_add(1, SeqCst);
    }
}

/// Whether someone is waiting for frees, so that none should be put off.
pub(crate) fn is_awaited() -> bool {
    WAITERS.load(Relaxed) > 0
}

/// Notes that a free cannot go on until another library ends a capture.
pub(crate) fn note_held_by_capture() {
    *LAST_HELD_BY_CAPTURE.lock() = Some(Instant::now());
}

fn check_capture(waiting_since: Instant) -> Result<()> {
    let is_held = || LAST_HELD_BY_CAPTURE.lock().is_some_and(|at| at.elapsed() < CAPTURE_PATIENCE / 10);
    if waiting_since.elapsed() > CAPTURE_PATIENCE && is_held() {
        bail!(
            Capturing,
            "dropped memory cannot be freed while another library captures a stream that uses it: end that capture first"
        );
    }
    Ok(())
}

/// Waits until everything dropped so far is freed, or until `enough` says yes.
pub(crate) fn wait_unless(mut enough: impl FnMut() -> Result<bool>) -> Result<()> {
    if process::forked() {
        return Err(process::forked_error());
    }
    let next_ticket = QUEUE.next_ticket();
    let start = Instant::now();
    WAITERS.fetch_add(1, Relaxed);
    let result = wait::until(|| {
        let over = QUEUE.has_finished_all_before(next_ticket) || process::abandoned() || enough()?;
        if !over {
            check_capture(start)?;
        }
        Ok(over)
    });
    WAITERS.fetch_sub(1, Relaxed);
    result
}

/// Waits until everything dropped or closed so far is freed.
pub fn drain() -> Result<()> {
    // The first round waits for abandoned calls to end. The thread that ends one may hold the last reference to its
    // pipeline, and so leave more to free.
    for _ in 0..2 {
        PollerStep::wait_for_end()?;
        wait_unless(|| Ok(false))?;
    }
    Ok(())
}

/// Counts of live objects, memory and pipeline activity, for the whole process.
pub fn stats() -> Stats {
    stats::snapshot(if process::forked() { 0 } else { QUEUE.len() })
}
