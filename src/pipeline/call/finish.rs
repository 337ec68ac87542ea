//! Tells when a pipeline that takes no new request has served those that it had.

use crate::error::Result;
use crate::pipeline::scheduler::{Scheduler, holders};
use std::sync::Arc;
use std::time::Instant;

#[derive(PartialEq)]
pub(crate) enum Remaining {
    Nothing,
    /// Requests are running, or will run.
    Work,
    /// Requests wait, and leases hold every lane.
    WorkBehindLeases,
    /// Only callers that have long been absent. They are still served if they come back: see Note [Absent callers].
    AbsentCallers,
}

pub(crate) struct Finishing {
    pub(crate) scheduler: Arc<Scheduler>,
    last_work: Instant,
}

impl Finishing {
    pub(crate) fn begin(scheduler: Arc<Scheduler>) -> Self {
        scheduler.queue.finish();
        Self { scheduler, last_work: Instant::now() }
    }

    /// Open leases are not waited for. They go on working, as they do after `close`.
    pub(crate) fn remaining(&mut self) -> Remaining {
        let backlog = self.scheduler.queue.backlog();
        let leased = self.scheduler.holders.count();
        let is_running = backlog.lanes_out > leased;
        if is_running {
            self.last_work = Instant::now();
            return Remaining::Work;
        }
        let has_stalled = self.last_work.elapsed() >= holders::PATIENCE;
        match (backlog.in_line, backlog.batches) {
            (0, 0) => Remaining::Nothing,
            _ if !has_stalled => Remaining::Work,
            (0, _) => Remaining::AbsentCallers,
            _ => Remaining::WorkBehindLeases,
        }
    }

    /// Whether there is nothing more to wait for. With nothing left at all, the idle lanes are freed.
    pub(crate) fn is_over(&self, remaining: Remaining) -> Result<bool> {
        match remaining {
            Remaining::Nothing => {
                self.scheduler.close();
                Ok(true)
            }
            Remaining::AbsentCallers => Ok(true),
            Remaining::Work | Remaining::WorkBehindLeases => self.scheduler.check().map(|()| false),
        }
    }
}
