//! Moves lanes and jobs along: a pack is started, watched until the GPU has finished, and delivered, and its lane goes
//! back to the queue. None of that waits for a caller.
//!
//! | Thread | What it does |
//! |---|---|
//! | a blocking caller's | all of it, for its own jobs, if it found a lane free or queued for one |
//! | an async caller's | starts a pack if it found a lane free, and a graph for it |
//! | a worker | starts any other pack, calling the body if need be, and copies out large results |
//! | the poller | delivers packs, starts a lane's next if that has a graph, and keeps the queue's time |

pub(crate) mod holders;
mod running;
mod workers;

pub(crate) use running::*;

use super::lane::{Executor, LaneState, Phase};
use super::queue::{Admission, Joined, Packs, Queue, Refusal, Start, Ticket};
use super::{options::Options, pack::Job};
use crate::base::stats::{Count, Counter};
use crate::base::{process, report};
use crate::context::reclaim::{self, JobKind};
use crate::error::{CudaError, Result};
use crate::stream::poller;
use crossbeam_utils::CachePadded;
use holders::Holders;
use smallvec::SmallVec;
use std::cell::Cell;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

const TICK: Duration = Duration::from_millis(1);
/// How long the queue is watched after it has emptied, so that a busy one does not start a watch for each waiter.
const WATCH_LINGER: Duration = Duration::from_millis(100);

/// A burst has ended once no task has come for this long. See Note [Bursts].
const BURST_GAP: Duration = Duration::from_micros(25);

thread_local! {
    /// A thread gets the lane that it had last, whose memory is in its cache and whose graphs fit its requests.
    static LAST_LANE: Cell<usize> = const { Cell::new(usize::MAX) };
}

type Queued = (Job<'static>, Reply);

pub(crate) struct Scheduler {
    pub(crate) executor: Executor,
    /// Every request writes it, so it shares no cache line with what they only read.
    pub(crate) queue: CachePadded<Queue<Box<LaneState>, Queued>>,
    pub(crate) holders: Holders,
    pub(crate) lane_waits: AtomicUsize,
    /// How many lanes have been taken back since a caller last came for the one that it asked for.
    pub(crate) lapses_in_a_row: AtomicUsize,
    _count: Count,
}

impl Scheduler {
    #[expect(clippy::vec_box, reason = "a lane moves between the queue and its holders as a box")]
    pub(crate) fn new(executor: Executor, lanes: Vec<Box<LaneState>>) -> Result<Arc<Self>> {
        poller::start()?;
        workers::start()?;
        Ok(Arc::new(Self {
            holders: Holders::new(lanes.len()),
            queue: CachePadded::new(Queue::new(lanes, executor.program.options.max_waiting)),
            executor,
            lane_waits: AtomicUsize::new(0),
            lapses_in_a_row: AtomicUsize::new(0),
            _count: Counter::Pipelines.hold(1),
        }))
    }

    pub(crate) fn options(&self) -> &Options {
        &self.executor.program.options
    }

    /// Fails unless the lanes can still be used.
    pub(crate) fn check(&self) -> Result<()> {
        self.executor.context.core.check()
    }

    pub(crate) fn explain(&self, refusal: Refusal) -> CudaError {
        match refusal {
            Refusal::Full => CudaError::Timeout(format!(
                "the pipeline's queue is full, at its max_waiting of {}: shed load, or try again later",
                self.options().max_waiting.unwrap_or_default()
            )),
            Refusal::Finishing => CudaError::Closed("the pipeline is finishing, so it takes no new request".into()),
            Refusal::Closed => CudaError::Closed("the pipeline was closed while this request waited for a lane".into()),
        }
    }

    pub(crate) fn timed_out(&self) -> CudaError {
        let Options { lanes, lane_timeout, .. } = self.options();
        let waited = lane_timeout.unwrap_or_default();
        CudaError::Timeout(format!("all {lanes} lanes stayed busy for {waited:?}: shed load, or add lanes"))
    }

    fn hold(self: &Arc<Self>, mut lane: Box<LaneState>) -> HeldLane {
        lane.phase = Phase::Fresh;
        HeldLane { lane: Some(lane), scheduler: self.clone() }
    }

    /// The lane that a new call would get at once by joining the queue.
    pub(crate) fn take_idle(self: &Arc<Self>) -> Option<HeldLane> {
        let lane = self.queue.take_idle(LAST_LANE.get())?;
        LAST_LANE.set(lane.index);
        Some(self.hold(lane))
    }

    /// With `Pack::start_on_worker` it calls no driver function, so a destructor may use it.
    fn start(self: &Arc<Self>, packs: Packs<Box<LaneState>, Queued>, start: fn(Pack)) {
        for (lane, jobs) in packs {
            if let Some(pack) = Pack::new(self.hold(lane), jobs) {
                start(pack);
            }
        }
    }

    /// Queues the jobs of one call, and starts the packs that find a lane free.
    pub(crate) fn join(
        self: &Arc<Self>,
        jobs: SmallVec<[Queued; 1]>,
        admission: Admission,
        start: Start,
    ) -> Result<SmallVec<[Ticket; 1]>> {
        let timeout = self.options().lane_timeout.filter(|_| admission.is_first());
        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        let joined = self.queue.join(jobs, admission, deadline, start);
        let (Joined { tickets, began_burst, began_watch }, packs) = joined.map_err(|refusal| self.explain(refusal))?;
        let left_waiting = tickets.len().saturating_sub(packs.iter().map(|(_, jobs)| jobs.len()).sum());
        if left_waiting > 0 && !matches!(admission, Admission::ForLane(_) | Admission::Resumed) {
            self.lane_waits.fetch_add(left_waiting, Relaxed);
            Counter::LaneWaits.add(left_waiting);
        }
        if began_watch {
            self.watch_queue();
        }
        if began_burst {
            self.watch_burst();
        }
        self.start(packs, Pack::start_without_blocking);
        Ok(tickets)
    }

    pub(crate) fn close(self: &Arc<Self>) {
        let (refused, packs) = self.queue.close();
        self.start(packs, Pack::start_on_worker);
        for (_, reply) in refused {
            send(reply, Err(self.explain(Refusal::Closed)));
        }
    }

    fn watch_queue(self: &Arc<Self>) {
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
            last_tick - last_busy >= WATCH_LINGER && scheduler.queue.end_watch()
        });
    }

    /// Starts the waiting jobs once no more are coming. See Note [Bursts].
    fn watch_burst(self: &Arc<Self>) {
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
            scheduler.start(scheduler.queue.end_burst(), Pack::start_without_blocking);
            true
        });
    }

    /// Ends the waits that are too long or hopeless, so that waiters need no timers. Returns whether any are left.
    fn tick(&self, now: Instant) -> bool {
        if let Err(error) = self.check()
            && error.is_terminal()
        {
            for (_, reply) in self.queue.dismiss_all() {
                send(reply, Err(error.clone()));
            }
            return false;
        }
        for (_, reply) in self.queue.expire(now) {
            send(reply, Err(self.timed_out()));
        }
        self.queue.backlog().in_line > 0
    }
}

/// A lane that is out of the queue. Dropping it puts it back, once its work has finished, and never waits.
pub(crate) struct HeldLane {
    lane: Option<Box<LaneState>>,
    pub(crate) scheduler: Arc<Scheduler>,
}

impl HeldLane {
    pub(crate) fn with_executor(&mut self) -> (&mut LaneState, &Executor) {
        (self.lane.as_mut().expect("it is taken only at the end"), &self.scheduler.executor)
    }

    /// Puts back a lane that has finished. What it returns must be called, to start the lane's next pack.
    fn release(mut self) -> impl FnOnce() {
        let packs = self.scheduler.queue.put(self.lane.take().expect("it is taken only at the end"));
        move || self.scheduler.start(packs, Pack::start_without_blocking)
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
            return self.scheduler.start(self.scheduler.queue.put(lane), Pack::start_on_worker);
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
                scheduler.start(scheduler.queue.put(lane), Pack::start_on_worker);
            }
            is_over
        });
    }
}
