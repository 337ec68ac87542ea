//! Lets a task read its results from its lane, since the one poller would fall behind if it copied them for all.
//!
//! The lane never depends on that task. If the task is cancelled, or is slow to wake, the poller delivers as usual.

use super::lane::Phase;
use super::scheduler::RunningPack;
use crate::base::process;
use crate::stream::poller;
use parking_lot::Mutex;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// How long a finished run keeps its lane for its task.
const PATIENCE: Duration = Duration::from_micros(200);

/// A run that goes to the task or to the poller, whichever takes it first.
#[derive(Clone)]
struct SharedRun(Arc<Mutex<Option<RunningPack>>>);

impl SharedRun {
    fn take(&self) -> Option<RunningPack> {
        // In a forked child the lock may be held for ever. See Note [After a fork].
        if process::forked() { None } else { self.0.lock().take() }
    }

    fn leave_to_poller(&self) {
        if let Some(run) = self.take() {
            run.watch();
        }
    }

    fn leave_to_poller_soon(self) {
        let finished_at = Instant::now();
        poller::poll(move || {
            if finished_at.elapsed() >= PATIENCE {
                self.leave_to_poller();
            }
            self.0.lock().is_none()
        });
    }
}

/// Dropping it leaves the run to the poller.
struct TasksShare(SharedRun);

impl Drop for TasksShare {
    fn drop(&mut self) {
        self.0.leave_to_poller();
    }
}

/// Gives the run back once it has finished. If it does not, the answer comes through the run's reply.
pub(super) async fn collect(run: RunningPack) -> Option<RunningPack> {
    let mut progress = run.lane.progress();
    let shared = SharedRun(Arc::new(Mutex::new(Some(run))));
    let share = TasksShare(shared.clone());
    let has_finished = move || {
        let finished = progress.has_finished();
        if !matches!(finished, Ok(false)) {
            shared.clone().leave_to_poller_soon();
        }
        finished
    };
    let finished = poller::when(Ok(has_finished)).await;
    let mut run = share.0.take()?;
    if let Err(error) = finished {
        run.fail(&error);
        return None;
    }
    run.lane.phase = Phase::Finished;
    Some(run)
}
