//! A queue of jobs that a worker polls until each is done, and whose progress others can wait for.
//!
//! Each job has a ticket. A job that another job leaves behind (a buffer that was the last user of its context)
//! inherits its ticket, so waiting for a ticket waits for the whole cascade and for nothing that came later.

use super::sync::{Condvar, Mutex, MutexGuard};
use std::collections::BTreeMap;
use std::sync::PoisonError;

/// Returns true once it has finished.
pub(crate) type Job = Box<dyn FnMut() -> bool + Send>;

/// A queue with `WORKERS` lists of jobs, each served by one worker, and one series of tickets.
pub(crate) struct Queue<const WORKERS: usize> {
    state: Mutex<State<WORKERS>>,
    work: [Condvar; WORKERS],
}

struct State<const WORKERS: usize> {
    jobs: [Vec<(u64, Job)>; WORKERS],
    asleep: [bool; WORKERS],
    /// How many unfinished jobs hold each ticket.
    open: BTreeMap<u64, usize>,
    next: u64,
}

impl<const WORKERS: usize> Queue<WORKERS> {
    pub(crate) fn new() -> Self {
        let jobs = std::array::from_fn(|_| Vec::new());
        let state = State { jobs, asleep: [false; WORKERS], open: BTreeMap::new(), next: 0 };
        Self { state: Mutex::new(state), work: std::array::from_fn(|_| Condvar::new()) }
    }

    fn lock(&self) -> MutexGuard<'_, State<WORKERS>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn push(&self, worker: usize, inherited: Option<u64>, job: Job) {
        let mut state = self.lock();
        let ticket = inherited.unwrap_or(state.next);
        state.next += 1;
        *state.open.entry(ticket).or_default() += 1;
        state.jobs[worker].push((ticket, job));
        if std::mem::take(&mut state.asleep[worker]) {
            self.work[worker].notify_one();
        }
    }

    /// A ticket above that of every job pushed so far.
    pub(crate) fn next_ticket(&self) -> u64 {
        self.lock().next
    }

    pub(crate) fn has_finished_all_before(&self, ticket: u64) -> bool {
        self.lock().open.range(..ticket).next().is_none()
    }

    pub(crate) fn len(&self) -> usize {
        self.lock().open.values().sum()
    }

    /// Waits for jobs, and hands each to `run` with its ticket, outside the lock. `run` gives back a job that is
    /// not done. Returns whether any job finished.
    pub(crate) fn serve(&self, worker: usize, mut run: impl FnMut(u64, Job) -> Option<Job>) -> bool {
        let mut state = self.lock();
        while state.jobs[worker].is_empty() {
            state.asleep[worker] = true;
            state = self.work[worker].wait(state).unwrap_or_else(PoisonError::into_inner);
        }
        let jobs = std::mem::take(&mut state.jobs[worker]);
        drop(state);

        let count = jobs.len();
        let mut unfinished = Vec::new();
        for (ticket, job) in jobs {
            match run(ticket, job) {
                Some(job) => unfinished.push((ticket, job)),
                None => self.retire(ticket),
            }
        }
        let progressed = unfinished.len() < count;
        self.lock().jobs[worker].splice(..0, unfinished);
        progressed
    }

    fn retire(&self, ticket: u64) {
        let mut state = self.lock();
        if let Some(holders @ 2..) = state.open.remove(&ticket) {
            state.open.insert(ticket, holders - 1);
        }
    }
}
