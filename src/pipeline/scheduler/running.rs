//! Jobs that have a lane: starting them, watching the GPU, and answering their callers.

use super::{HeldLane, workers};
use crate::base::{process, report};
use crate::error::{CudaError, Result};
use crate::pipeline::lane::{LARGEST_KERNEL_COPY, Phase, Run};
use crate::pipeline::pack::{Job, Needs, Plan};
use crate::pipeline::queue::reply::Sender;
use crate::pipeline::request::Output;
use crate::stream::poller;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// How long a lane waits for a task to read its results.
const RESULTS_PATIENCE: Duration = Duration::from_micros(200);
/// How long it waits for the caller who asked for it. The wait halves each time that the caller before did not come,
/// so that the many tasks of a stopped event loop do not each hold the lane for this long.
const LANE_PATIENCE: Duration = Duration::from_millis(50);

#[expect(clippy::large_enum_variant, reason = "a box would cost every request an allocation")]
pub(crate) enum Answer {
    Copied(Vec<Output>),
    /// The caller reads its results from the lane, since the one poller would fall behind if it copied them for all.
    OnLane(HeldLane, Run),
    /// For a job that keeps its lane.
    Lane(HeldLane),
    /// That job's caller was absent, and must queue again.
    Lapsed,
}

impl Answer {
    pub(crate) fn into_copied(self) -> Vec<Output> {
        let Self::Copied(outputs) = self else { unreachable!("only a caller who asks for a lane is lent one") };
        outputs
    }
}

/// Dropping it unanswered tells the caller that the scheduler has failed.
pub(crate) type Reply = Sender<Result<Answer>>;

pub(super) fn send(reply: Reply, answer: Result<Answer>) {
    if process::abandoned() {
        // A waker can call into a runtime that is shutting down.
        return std::mem::forget((reply, answer));
    }
    // Sending calls the caller's waker, which must not take the rest of the pack down with it.
    if catch_unwind(AssertUnwindSafe(|| reply.send(answer))).is_err() {
        report::warn("a panic while waking a pipeline's caller".into());
    }
}

/// Sends an answer that holds a lane, and takes the lane back if the caller is slow. See Note [Absent callers].
fn lend(reply: Reply, answer: Answer, patience: Duration) {
    let uncollected = reply.uncollected();
    send(reply, Ok(answer));
    let sent = Instant::now();
    poller::poll(move || {
        if sent.elapsed() < patience {
            return uncollected.revise(|_| ()).is_none();
        }
        // The lane is free before its caller can see the answer, but other callers are woken outside the reply's lock.
        let start_next = uncollected.revise(|answer| match std::mem::replace(answer, Ok(Answer::Lapsed)) {
            Ok(Answer::OnLane(lane, run)) => {
                *answer = lane.scheduler.executor.scatter(&lane, &run).remove(0).map(Answer::Copied);
                lane.release()
            }
            Ok(Answer::Lane(lane)) => {
                lane.scheduler.lapses_in_a_row.fetch_add(1, Relaxed);
                lane.release()
            }
            _ => unreachable!("only answers that hold a lane are lent"),
        });
        if let Some(start_next) = start_next {
            start_next();
        }
        true
    });
}

/// Frees the lane first, since a caller that has its answer may count idle lanes or live objects.
fn fail(lane: HeldLane, replies: Vec<Reply>, error: &CudaError) {
    drop(lane);
    for reply in replies {
        send(reply, Err(error.clone()));
    }
}

/// Jobs that the queue has given a lane, and that have not been started.
pub(crate) struct Pack {
    lane: HeldLane,
    jobs: Vec<Job<'static>>,
    replies: Vec<Reply>,
    plan: Result<Plan>,
}

impl Pack {
    /// There is none for a job that keeps its lane, which goes to its caller now.
    pub(super) fn new(mut lane: HeldLane, queued: Vec<(Job<'static>, Reply)>) -> Option<Self> {
        let (mut jobs, mut replies): (Vec<_>, Vec<_>) = queued.into_iter().unzip();
        if let Needs::Lane = jobs[0].needs {
            let patience = LANE_PATIENCE / (1 << lane.scheduler.lapses_in_a_row.load(Relaxed).min(20));
            lend(replies.remove(0), Answer::Lane(lane), patience);
            return None;
        }
        let (state, executor) = lane.with_executor();
        let plan = executor.plan(state, &mut jobs);
        Some(Self { lane, jobs, replies, plan })
    }

    /// Starts it on this thread, which may call the body.
    fn start(self) {
        let Self { mut lane, jobs, replies, plan } = self;
        let (state, executor) = lane.with_executor();
        match plan.and_then(|plan| executor.run(state, plan, &jobs)) {
            Ok(run) => RunningPack { lane, run, replies, lends_lane: false }.watch(),
            Err(_) if jobs.len() > 1 => workers::run(move || run_each_alone(lane, jobs, replies)),
            Err(error) => fail(lane, replies, &error),
        }
    }

    pub(super) fn start_on_worker(self) {
        workers::run(move || self.start());
    }

    /// Starts it on this thread if that takes only a small copy and a graph's launch, and on a worker otherwise.
    pub(crate) fn start_without_blocking(mut self) {
        let (lane, executor) = self.lane.with_executor();
        let is_quick = self.plan.as_ref().is_ok_and(|plan| lane.commit_to_quick_replay(&executor.program, plan));
        if is_quick { self.start() } else { self.start_on_worker() }
    }
}

/// After a pack has failed, so that one bad request does not fail its neighbours.
fn run_each_alone(mut lane: HeldLane, mut jobs: Vec<Job>, replies: Vec<Reply>) {
    let (state, executor) = lane.with_executor();
    let run_alone = |job: &mut [Job]| {
        state.settle(None)?;
        let plan = executor.plan(state, job)?;
        let run = executor.run(state, plan, job)?;
        state.settle(None)?;
        executor.scatter(state, &run).remove(0).map(Answer::Copied)
    };
    let answers: Vec<_> = jobs.chunks_mut(1).map(run_alone).collect();
    drop(lane);
    for (reply, answer) in replies.into_iter().zip(answers) {
        send(reply, answer);
    }
}

/// A run that has been started, with a reply for each of its shares.
pub(crate) struct RunningPack {
    pub(crate) lane: HeldLane,
    pub(crate) run: Run,
    pub(crate) replies: Vec<Reply>,
    /// Whether its only caller would rather read the results from the lane.
    pub(crate) lends_lane: bool,
}

impl RunningPack {
    /// Leaves it to the poller.
    pub(crate) fn watch(self) {
        let mut progress = self.lane.progress();
        let mut running = Some(self);
        poller::poll(move || {
            let finished = progress.has_finished();
            if let Ok(false) = finished {
                return false;
            }
            let mut pack = running.take().expect("a job that has ended is not polled again");
            if let Err(error) = finished {
                fail(pack.lane, pack.replies, &error);
                return true;
            }
            pack.lane.phase = Phase::Finished;
            if !pack.is_quick_to_deliver() {
                workers::run(move || pack.deliver());
            } else if pack.lends_lane {
                lend(pack.replies.remove(0), Answer::OnLane(pack.lane, pack.run), RESULTS_PATIENCE);
            } else {
                pack.deliver();
            }
            true
        });
    }

    fn is_quick_to_deliver(&self) -> bool {
        self.run.plan.bytes_out() <= 4 * LARGEST_KERNEL_COPY
            && self.run.shares.iter().all(|share| !share.keep_on_device)
    }

    fn deliver(self) {
        let Self { lane, run, replies, .. } = self;
        let mut outcomes = lane.scheduler.executor.scatter(&lane, &run).into_iter();
        // Waking many threads takes a while, so the GPU gets its next work first.
        let start_next = lane.release();
        start_next();
        for reply in replies {
            // A warm-up has a caller, and no request.
            send(reply, outcomes.next().unwrap_or(Ok(Vec::new())).map(Answer::Copied));
        }
    }
}
