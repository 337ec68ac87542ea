//! The streams of one context: making them, and reusing those whose owner has gone.

use super::{Kind, Timeline};
use crate::base::process;
use crate::base::stats::{Count, Counter};
use crate::context::{Active, Core, Part};
use crate::driver::{self, stream::RawStream};
use crate::error::{Result, bail};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use std::sync::{Arc, Weak};

/// Lanes' streams are all kept: PyTorch holds a workspace for each stream that it has seen, and takes it to live on.
const MAX_IDLE: usize = 64;

type Idle = Mutex<VecDeque<Arc<Timeline>>>;

/// `stats()` counts only the streams that a user holds.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Owner {
    User,
    Sdk,
}

/// The right to enqueue work on a stream. Buffers remember only the [`Timeline`], so they do not keep it from reuse.
pub(crate) struct Claim {
    pub(crate) timeline: Arc<Timeline>,
    home: Weak<Idle>,
    _count: Option<Count>,
}

impl Drop for Claim {
    fn drop(&mut self) {
        if let Some(home) = self.home.upgrade()
            && !process::forked()
        {
            let mut idle = home.lock();
            idle.push_back(self.timeline.clone());
            if idle.len() > MAX_IDLE && self.timeline.kind == Kind::Owned {
                idle.pop_front();
            }
        }
    }
}

/// The streams that one thread has in one context.
#[derive(Default)]
pub(super) struct ThreadStreams {
    pub(super) logical: FxHashMap<usize, Arc<Claim>>,
    pub(super) chosen: Option<Arc<Claim>>,
}

#[derive(Default)]
struct Known {
    timelines: Vec<Weak<Timeline>>,
    /// Our own streams and the legacy one, so that borrowing a handle of ours gives the same stream.
    claims: FxHashMap<RawStream, Weak<Claim>>,
}

pub(crate) struct StreamSet {
    core: Arc<Core>,
    idle: Arc<Idle>,
    idle_lanes: Arc<Idle>,
    known: Mutex<Known>,
    /// Kept here, and not in the threads, so that an idle thread does not keep a dropped context alive.
    pub(super) threads: Mutex<FxHashMap<usize, ThreadStreams>>,
}

impl Part for StreamSet {
    const PLACE: usize = 0;

    fn new(core: &Arc<Core>) -> Result<Self> {
        Ok(Self {
            core: core.clone(),
            idle: Arc::default(),
            idle_lanes: Arc::default(),
            known: Mutex::default(),
            threads: Mutex::default(),
        })
    }
}

impl StreamSet {
    pub(super) fn claim(&self, priority: i32, owner: Owner) -> Result<Arc<Claim>> {
        let active = self.core.activate()?;
        let priority = match priority {
            0 => 0,
            _ => driver::context::priority_range().map(|(highest, lowest)| priority.clamp(highest, lowest))?,
        };
        Ok(self.issue(self.obtain(&active, &self.idle, Kind::Owned, priority)?, owner))
    }

    pub(crate) fn claim_for_lane(&self) -> Result<Arc<Claim>> {
        let active = self.core.activate()?;
        Ok(self.issue(self.obtain(&active, &self.idle_lanes, Kind::Lane, 0)?, Owner::Sdk))
    }

    /// The stream that was given back last and has no work left, or else a new one.
    fn obtain(&self, active: &Active, idle: &Idle, kind: Kind, priority: i32) -> Result<Arc<Timeline>> {
        let waiting = idle.lock().len();
        for _ in 0..waiting {
            let Some(timeline) = idle.lock().pop_back() else { break };
            if timeline.priority == priority && timeline.try_recycle()? {
                return Ok(timeline);
            }
            idle.lock().push_front(timeline);
        }
        // See Note [Waits that the sanitizer sees]. Made first, the spare stream never comes between a pipeline's lanes,
        // which the driver spreads over its hardware queues.
        self.core.spare_stream(active)?;
        let timeline = self.track(RawStream::create(priority)?, kind, priority);
        self.core.probe().map(|()| timeline)
    }

    pub(super) fn borrow(&self, raw: RawStream) -> Result<Arc<Claim>> {
        let _active = self.core.activate()?;
        let ours = self.known.lock().claims.get(&raw).and_then(Weak::upgrade);
        if let Some(claim) = ours {
            return Ok(claim);
        }
        let kind = match raw {
            RawStream::LEGACY => Kind::Legacy,
            RawStream::PER_THREAD => Kind::PerThread(process::thread_number()),
            _ => match raw.context()? {
                owner if owner == self.core.raw => Kind::Borrowed,
                owner => bail!(
                    WrongContext,
                    "stream {:#x} belongs to context {:#x}, not to the {}: borrow it from its own context",
                    raw.address(),
                    owner.address(),
                    self.core.name
                ),
            },
        };
        // A destroyed stream's handle can recur, so each borrowing starts a timeline of its own.
        Ok(self.issue(self.track(raw, kind, 0), Owner::User))
    }

    fn track(&self, raw: RawStream, kind: Kind, priority: i32) -> Arc<Timeline> {
        let timeline = Timeline::new(self.core.clone(), raw, kind, priority);
        let mut known = self.known.lock();
        if known.timelines.len() == known.timelines.capacity() {
            known.timelines.retain(|timeline| timeline.strong_count() > 0);
            known.claims.retain(|_, claim| claim.strong_count() > 0);
        }
        known.timelines.push(Arc::downgrade(&timeline));
        timeline
    }

    fn issue(&self, timeline: Arc<Timeline>, owner: Owner) -> Arc<Claim> {
        let home = match timeline.kind {
            Kind::Owned => Arc::downgrade(&self.idle),
            Kind::Lane => Arc::downgrade(&self.idle_lanes),
            _ => Weak::new(),
        };
        let count = (owner == Owner::User).then(|| Counter::Streams.hold(1));
        let claim = Arc::new(Claim { timeline, home, _count: count });
        if claim.timeline.is_durable() {
            self.known.lock().claims.insert(claim.timeline.raw, Arc::downgrade(&claim));
        }
        claim
    }

    pub(super) fn synchronize(&self) -> Result<()> {
        self.core.check()?;
        let timelines: Vec<_> = self.known.lock().timelines.iter().filter_map(Weak::upgrade).collect();
        let mut points = Vec::with_capacity(timelines.len());
        for timeline in &timelines {
            points.push(match timeline.kind {
                Kind::Lane => timeline.tail_to_wait_for("synchronising the context")?,
                Kind::Owned => timeline.record_tail()?.unwrap_or(timeline.latest()),
                _ => timeline.latest(),
            });
        }
        timelines.iter().zip(points).try_for_each(|(timeline, point)| timeline.wait_for(point))
    }
}
