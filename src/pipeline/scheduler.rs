//! Moves lanes and jobs along: a pack is started, watched until the GPU has finished, and delivered, and its lane goes
//! back to the queue. None of that waits for a caller.
//!
//! | Thread | What it does |
//! |---|---|
//! | a blocking caller's | all of it, for its own request, if it found a lane free and shares it with no other |
//! | an async caller's | starts its own request if it found a lane free, and a graph for it; see also `collection` |
//! | a worker | starts any other pack, calling the body if need be, and copies out large results |
//! | the poller | delivers packs, starts a lane's next if that has a graph, and keeps the queue's time |

use super::copier::LARGEST_KERNEL_COPY;
use super::executor::{Executor, Run};
use super::holders::Holders;
use super::job::{Job, Outcome, Reply};
use super::lane::{LaneState, Phase};
use super::metrics::Recorder;
use super::options::Options;
use super::plan::Plan;
use super::planner::Placement;
use super::queue::{Packs, Queue};
use super::workers;
use crate::base::stats::{Count, Counter};
use crate::base::{process, report, wait};
use crate::context::reclaim::{self, JobKind};
use crate::error::{CudaError, Result};
use crate::stream::poller;
use crossbeam_utils::CachePadded;
use smallvec::SmallVec;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::*};
use std::time::{Duration, Instant};

const TICK: Duration = Duration::from_millis(1);
/// How long the queue is watched after it has emptied, so that a busy one does not start a watch for each waiter.
const WATCH_LINGER: Duration = Duration::from_millis(100);

/// A burst has ended once no task has come for this long. See Note [Bursts].
const BURST_GAP: Duration = Duration::from_micros(25);

pub(super) type LanePacks = Packs<Box<LaneState>, Job>;

pub(super) struct Scheduler {
    pub(super) executor: Executor,
    /// Every request writes it, so it shares no cache line with what they only read.
    pub(super) queue: CachePadded<Queue<Box<LaneState>, Job>>,
    pub(super) holders: Holders,
    pub(super) metrics: Arc<Recorder>,
    pub(super) lane_waits: AtomicUsize,
    is_watched: AtomicBool,
    _count: Count,
}

impl Scheduler {
    #[expect(clippy::vec_box, reason = "a lane moves between the queue and its holders as a box")]
    pub(super) fn new(executor: Executor, lanes: Vec<Box<LaneState>>, metrics: Arc<Recorder>) -> Result<Arc<Self>> {
        poller::start()?;
        workers::start()?;
        Ok(Arc::new(Self {
            holders: Holders::new(lanes.len()),
            queue: CachePadded::new(Queue::new(lanes, executor.program.options.max_waiting)),
            executor,
            metrics,
            lane_waits: AtomicUsize::new(0),
            is_watched: AtomicBool::new(false),
            _count: Counter::Pipelines.hold(1),
        }))
    }

    pub(super) fn options(&self) -> &Options {
        &self.executor.program.options
    }

    pub(super) fn is_declared(&self) -> bool {
        !self.executor.planner.declaration.is_empty()
    }

    /// Fails unless the lanes can still be used.
    pub(super) fn check(&self) -> Result<()> {
        self.executor.planner.context.core.check()
    }

    pub(super) fn timeout_error(&self) -> CudaError {
        let Options { lanes, lane_timeout, .. } = self.options();
        let waited = lane_timeout.unwrap_or_default();
        CudaError::Timeout(format!("all {lanes} lanes stayed busy for {waited:?}: shed load, or add lanes"))
    }

    pub(super) fn closed_error() -> CudaError {
        CudaError::Closed("the pipeline was closed while this request waited for a lane".into())
    }

    pub(super) fn hold(self: &Arc<Self>, mut lane: Box<LaneState>) -> HeldLane {
        lane.phase = Phase::Fresh;
        HeldLane { lane: Some(lane), scheduler: self.clone() }
    }

    pub(super) fn packs(self: &Arc<Self>, packs: LanePacks) -> SmallVec<[Pack; 1]> {
        packs.into_iter().map(|(lane, jobs)| Pack::new(self.hold(lane), jobs)).collect()
    }

    /// It calls no driver function, so a destructor may use it.
    pub(super) fn start_on_workers(self: &Arc<Self>, packs: LanePacks) {
        for pack in self.packs(packs) {
            pack.start_on_worker();
        }
    }

    pub(super) fn close(self: &Arc<Self>) {
        let (refused, packs) = self.queue.close();
        self.start_on_workers(packs);
        for job in refused {
            job.reply.send(Err(Self::closed_error()));
        }
    }

    /// Call this after `count` requests have been left waiting.
    pub(super) fn note_waits(self: &Arc<Self>, count: usize) {
        self.lane_waits.fetch_add(count, Relaxed);
        Counter::LaneWaits.add(count);
        if self.is_watched.load(SeqCst) || self.is_watched.swap(true, SeqCst) {
            return;
        }
        let scheduler = Arc::downgrade(self);
        let mut last_tick = Instant::now();
        let mut last_busy = last_tick;
        poller::poll(move || {
            if last_tick.elapsed() < TICK {
                return false;
            }
            let Some(scheduler) = scheduler.upgrade() else { return true };
            last_tick = Instant::now();
            if scheduler.tick(last_tick) {
                last_busy = last_tick;
            }
            if last_tick - last_busy < WATCH_LINGER {
                return false;
            }
            scheduler.is_watched.store(false, SeqCst);
            // A waiter that has just come may have seen the flag still set.
            !scheduler.has_waiters() || scheduler.is_watched.swap(true, SeqCst)
        });
    }

    /// Starts the waiting jobs once no more are coming. See Note [Bursts].
    pub(super) fn watch_burst(self: &Arc<Self>) {
        let scheduler = Arc::downgrade(self);
        let mut arrivals = self.lane_waits.load(Relaxed);
        let mut last_arrival = Instant::now();
        poller::poll(move || {
            if last_arrival.elapsed() < BURST_GAP {
                return false;
            }
            let Some(scheduler) = scheduler.upgrade() else { return true };
            if scheduler.lane_waits.load(Relaxed) > arrivals {
                arrivals = scheduler.lane_waits.load(Relaxed);
                last_arrival = Instant::now();
                return false;
            }
            scheduler.packs(scheduler.queue.end_burst()).into_iter().for_each(Pack::start_without_blocking);
            true
        });
    }

    fn has_waiters(&self) -> bool {
        let backlog = self.queue.backlog();
        backlog.in_line + backlog.offered_lanes + backlog.absent > 0
    }

    /// Ends the waits that are too long or hopeless, so that waiters need no timers. Returns whether any are left.
    fn tick(self: &Arc<Self>, now: Instant) -> bool {
        if let Err(error) = self.check()
            && error.is_terminal()
        {
            for job in self.queue.dismiss_all() {
                job.reply.send(Err(error.clone()));
            }
            return false;
        }
        let (expired, packs) = self.queue.tick(now);
        self.start_on_workers(packs);
        for job in expired {
            job.reply.send(Err(self.timeout_error()));
        }
        self.has_waiters()
    }
}

/// A lane that is out of the queue. Dropping it puts it back, once its work has finished, and never waits.
pub(super) struct HeldLane {
    lane: Option<Box<LaneState>>,
    pub(super) scheduler: Arc<Scheduler>,
}

impl HeldLane {
    pub(super) fn with_executor(&mut self) -> (&mut LaneState, &Executor) {
        (self.lane.as_mut().expect("it is taken only at the end"), &self.scheduler.executor)
    }

    /// Puts back a lane that has finished, and gives the pack that it is to run next.
    fn release(mut self) -> SmallVec<[Pack; 1]> {
        let lane = self.lane.take().expect("it is taken only at the end");
        self.scheduler.packs(self.scheduler.queue.put(lane))
    }
}

impl Deref for HeldLane {
    type Target = LaneState;

    fn deref(&self) -> &LaneState {
        self.lane.as_ref().expect("it is taken only at the end")
    }
}

impl DerefMut for HeldLane {
    fn deref_mut(&mut self) -> &mut LaneState {
        self.with_executor().0
    }
}

impl Drop for HeldLane {
    fn drop(&mut self) {
        let Some(lane) = self.lane.take() else { return };
        if process::forked() {
            return std::mem::forget((lane, self.scheduler.clone()));
        }
        if lane.is_settled() {
            return self.scheduler.start_on_workers(self.scheduler.queue.put(lane));
        }
        // The lane goes back only once its work has finished, so that its next caller does not wait for this one's.
        let scheduler = self.scheduler.clone();
        let stream = Arc::clone(&lane.stream);
        let mut lane = Some(lane);
        let mut end = None;
        reclaim::poll(JobKind::Polling, move || {
            let has_finished = || {
                if end.is_none() {
                    end = stream.record_tail()?;
                }
                end.map_or(Ok(false), |end| stream.has_reached(end))
            };
            let answer = report::clean_up("waiting for an abandoned request", has_finished);
            let is_over = answer.unwrap_or_else(|| stream.core.check().is_err());
            if is_over && let Some(lane) = lane.take() {
                scheduler.start_on_workers(scheduler.queue.put(lane));
            }
            is_over
        });
    }
}

/// Jobs that have a lane, and have not been started.
pub(super) struct Pack {
    lane: HeldLane,
    jobs: Vec<Job>,
    plan: Result<Plan>,
}

fn plan_for(lane: &mut HeldLane, jobs: &[Job]) -> Result<Plan> {
    let (lane, Executor { program, planner }) = lane.with_executor();
    let first = &jobs[0];
    if planner.packing.is_none() {
        return planner.plan_unpacked(&first.request, &first.extent.sizes, &program.options);
    }
    // A pack has no more slots than rows, so an empty request counts as one.
    let rows = jobs.iter().map(|job| job.extent.rows).sum::<usize>().max(jobs.len());
    let placement = Placement::of(jobs.iter().map(|job| &job.request));
    planner.choose_pack_plan(lane, program, &first.extent, rows, placement)
}

fn run_jobs(lane: &mut HeldLane, plan: Result<Plan>, jobs: &[Job]) -> Result<Run> {
    let requests: SmallVec<[_; 1]> = jobs.iter().map(|job| &job.request).collect();
    let (lane, executor) = lane.with_executor();
    executor.run(lane, plan?, &requests, jobs.iter().map(|job| job.extent.rows))
}

/// Frees the lane first, since a caller that has its answer may count idle lanes or live objects.
fn answer(lane: HeldLane, answers: impl IntoIterator<Item = (Reply, Outcome)>) {
    drop(lane);
    for (reply, outcome) in answers {
        reply.send(outcome);
    }
}

impl Pack {
    fn new(mut lane: HeldLane, jobs: Vec<Job>) -> Self {
        let plan = plan_for(&mut lane, &jobs);
        Self { lane, jobs, plan }
    }

    pub(super) fn request_count(&self) -> usize {
        self.jobs.len()
    }

    pub(super) fn only_job(&self) -> Option<&Job> {
        if let [job] = &self.jobs[..] { Some(job) } else { None }
    }

    /// Starts it on this thread, which may call the body. If that fails, its callers are seen to.
    pub(super) fn start(self) -> Option<RunningPack> {
        let Self { mut lane, jobs, plan } = self;
        match run_jobs(&mut lane, plan, &jobs) {
            Ok(run) => {
                return Some(RunningPack { lane, run, replies: jobs.into_iter().map(|job| job.reply).collect() });
            }
            Err(_) if jobs.len() > 1 => workers::run(move || run_each_alone(lane, jobs)),
            Err(error) => answer(lane, jobs.into_iter().map(|job| job.reply).zip([Err(error)])),
        }
        None
    }

    fn start_and_watch(self) {
        if let Some(flight) = self.start() {
            flight.watch();
        }
    }

    fn start_on_worker(self) {
        workers::run(move || self.start_and_watch());
    }

    /// Starts it on this thread if that takes only a small copy and a graph's launch, and on a worker otherwise.
    pub(super) fn start_without_blocking(mut self) {
        let (lane, executor) = self.lane.with_executor();
        let is_quick = |plan: &Plan| {
            !plan.inputs_on_device
                && plan.bytes_in() <= LARGEST_KERNEL_COPY
                && lane.commit_to_replay(&executor.program, plan)
        };
        if self.plan.as_ref().is_ok_and(is_quick) { self.start_and_watch() } else { self.start_on_worker() }
    }
}

/// After a pack has failed, so that one bad request does not fail its neighbours.
fn run_each_alone(mut lane: HeldLane, jobs: Vec<Job>) {
    let mut answers = Vec::with_capacity(jobs.len());
    for job in jobs {
        let outcome = run_alone(&mut lane, &job);
        answers.push((job.reply, outcome));
    }
    answer(lane, answers);
}

fn run_alone(lane: &mut HeldLane, job: &Job) -> Outcome {
    let jobs = std::slice::from_ref(job);
    lane.settle(None)?;
    let plan = plan_for(lane, jobs);
    let run = run_jobs(lane, plan, jobs)?;
    lane.settle(None)?;
    let outputs = lane.scheduler.executor.scatter(lane, &run).remove(0)?;
    lane.scheduler.metrics.record_run(run.summary, [job.reply.arrival]);
    Ok(outputs)
}

/// A run that has been started, with a reply for each of its shares.
pub(super) struct RunningPack {
    pub(super) lane: HeldLane,
    pub(super) run: Run,
    pub(super) replies: Vec<Reply>,
}

impl RunningPack {
    /// Waits on this thread, and delivers. A thread that has signals to handle leaves a long wait to the poller.
    pub(super) fn wait(mut self) {
        match self.lane.settle(wait::time_before_interrupts()) {
            Ok(true) => self.deliver(Pack::start_on_worker),
            Ok(false) => self.watch(),
            Err(error) => self.fail(&error),
        }
    }

    /// Leaves it to the poller.
    pub(super) fn watch(self) {
        let mut progress = self.lane.progress();
        let mut flight = Some(self);
        poller::poll(move || {
            let finished = progress.has_finished();
            if let Ok(false) = finished {
                return false;
            }
            let flight = flight.take().expect("a job that has ended is not polled again");
            match finished {
                Err(error) => flight.fail(&error),
                Ok(_) if flight.is_quick_to_deliver() => flight.deliver(Pack::start_without_blocking),
                Ok(_) => workers::run(move || flight.deliver(Pack::start_without_blocking)),
            }
            true
        });
    }

    fn is_quick_to_deliver(&self) -> bool {
        self.run.plan.bytes_out() <= 4 * LARGEST_KERNEL_COPY
            && self.run.shares.iter().all(|share| !share.keep_on_device)
    }

    fn deliver(self, start_next: fn(Pack)) {
        let Self { mut lane, run, replies } = self;
        lane.phase = Phase::Finished;
        let outcomes = lane.scheduler.executor.scatter(&lane, &run);
        let served = replies.iter().zip(&outcomes).filter(|(_, outcome)| outcome.is_ok());
        lane.scheduler.metrics.record_run(run.summary, served.map(|(reply, _)| reply.arrival));
        // Waking many threads takes a while, so the GPU gets its next work first.
        lane.release().into_iter().for_each(start_next);
        for (reply, outcome) in replies.into_iter().zip(outcomes) {
            reply.send(outcome);
        }
    }

    pub(super) fn fail(self, error: &CudaError) {
        answer(self.lane, self.replies.into_iter().map(|reply| (reply, Err(error.clone()))));
    }
}
