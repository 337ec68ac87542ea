//! One piece of memory, shared by the views of it.

use super::device_pool::{DeviceBlock, DevicePool};
use super::handle_counts::HandleCounts;
use super::history::{Dependency, History, drop_when_unused};
use super::history_lock::{HistoryGuard, HistoryLock};
use super::pinned_pool::{PinnedBlock, PinnedPool};
use crate::base::access::Access;
use crate::base::process;
use crate::base::stats::{Count, Counter};
use crate::context::{Shared, reclaim};
use crate::error::Result;
use crate::stream::Timeline;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::{any::Any, sync::Arc};

const ANY_STREAM: u64 = u64::MAX;
pub(super) const NO_ONE: usize = 0;

/// Which lane is writing a user's memory. See `turns`.
#[derive(Default)]
pub(super) struct Turn {
    /// The holder's thread number, plus one.
    pub(super) thread: AtomicUsize,
    pub(super) last_pipeline: AtomicUsize,
    pub(super) last_lane: AtomicUsize,
}

pub(super) enum Backing {
    /// Nothing, for a size of 0.
    Empty,
    Device(DeviceBlock),
    Pinned(PinnedBlock),
    /// Another library's device memory, which this value keeps alive.
    Foreign(#[expect(dead_code, reason = "held for its drop")] Box<dyn Any + Send + Sync>),
}

pub(crate) struct Allocation {
    pub(crate) context: Arc<Shared>,
    /// Where kernels find it.
    pub(crate) device: usize,
    /// Where the host finds it, if it is pinned.
    pub(crate) host: usize,
    pub(crate) nbytes: usize,
    pub(super) history: HistoryLock,
    pub(crate) handles: HandleCounts,
    pub(super) turn: Turn,
    /// Whether its address has been given out, so that other libraries may use it unseen.
    is_exposed: AtomicBool,
    /// How many times it has been lent and taken back.
    pub(super) loans: AtomicU64,
    /// While it is in the hands of a body that may be captured, the id of that lane's stream.
    confined: AtomicU64,
    backing: Backing,
    count: Option<Count>,
}

impl Allocation {
    pub(super) fn new(
        context: Arc<Shared>,
        device: usize,
        nbytes: usize,
        backing: Backing,
        counter: Option<Counter>,
    ) -> Self {
        let host = if let Backing::Pinned(block) = &backing { block.host() } else { 0 };
        let count = counter.map(|counter| counter.hold(1));
        Self {
            context,
            device,
            host,
            nbytes,
            history: HistoryLock::default(),
            handles: HandleCounts::default(),
            turn: Turn::default(),
            is_exposed: AtomicBool::new(false),
            loans: AtomicU64::new(0),
            confined: AtomicU64::new(ANY_STREAM),
            backing,
            count,
        }
    }

    /// Device memory, for use on `stream` first. It is the user's if it has a `counter`.
    #[inline]
    pub(crate) fn on_device(
        context: Arc<Shared>,
        stream: &Arc<Timeline>,
        nbytes: usize,
        counter: Option<Counter>,
    ) -> Result<Arc<Self>> {
        if nbytes == 0 {
            context.core.check()?;
            return Ok(Arc::new(Self::new(context, 0, 0, Backing::Empty, counter)));
        }
        let (block, history) = context.part::<DevicePool>()?.allocate(nbytes, stream)?;
        let mut memory = Self::new(context, block.address, nbytes, Backing::Device(block), counter);
        *memory.history.get_mut() = history;
        Ok(Arc::new(memory))
    }

    /// Pinned memory. It is the user's if it has a `counter`.
    pub(crate) fn pinned(context: Arc<Shared>, nbytes: usize, counter: Option<Counter>) -> Result<Arc<Self>> {
        let block = context.part::<PinnedPool>()?.allocate(nbytes)?;
        Ok(Arc::new(Self::new(context, block.device, nbytes, Backing::Pinned(block), counter)))
    }

    /// If not, it is the SDK's own: a lane's, or staging.
    #[inline]
    pub(crate) fn is_users(&self) -> bool {
        self.count.is_some()
    }

    pub(crate) fn is_borrowed(&self) -> bool {
        matches!(self.backing, Backing::Foreign(_))
    }

    pub(crate) fn contains(&self, address: usize) -> bool {
        let is_within = |start: usize| start != 0 && (start..=start + self.nbytes).contains(&address);
        is_within(self.device) || is_within(self.host)
    }

    pub(crate) fn is_exposed(&self) -> bool {
        self.is_exposed.load(Relaxed)
    }

    pub(super) fn expose(&self) {
        self.is_exposed.store(true, Relaxed);
    }

    /// Whether no lane is in the middle of a request that writes it.
    pub(crate) fn is_turn_free(&self) -> bool {
        self.turn.thread.load(Relaxed) == NO_ONE
    }

    /// Makes the host wait for the uses that a read, or a write, must follow.
    pub(crate) fn wait(&self, access: Access) -> Result<()> {
        self.context.core.check()?;
        HistoryGuard::Unheld(&self.history).after(access, None, Timeline::wait_for)
    }

    /// Records the event that readers on other streams will need, before this stream's own readers queue behind it.
    pub(crate) fn record_event_for_writes(&self) -> Result<()> {
        let writes = HistoryGuard::Unheld(&self.history).history(|history| history.dependencies(Access::Read, None));
        // A declared write may not have been enqueued yet.
        for mut write in writes.into_iter().filter(|write| !write.open) {
            write.wait_on(|stream, point| stream.event_for(point).map(drop))?;
        }
        Ok(())
    }

    /// Forgets a use from another context once it has passed, so that it does not keep that context alive.
    pub(super) fn forget_later(self: &Arc<Self>, stream: &Arc<Timeline>, point: u64) {
        let memory = Arc::downgrade(self);
        let mut dependency = Dependency::at(stream, point);
        reclaim::poll(reclaim::JobKind::Polling, move || {
            let over = memory.strong_count() == 0 || dependency.has_passed();
            if over && let Some(memory) = memory.upgrade() {
                HistoryGuard::Unheld(&memory.history).history(History::forget_finished);
            }
            over
        });
    }

    /// Refuses work on any stream but this one, from any thread, or with none lifts that.
    pub(crate) fn confine(&self, stream: Option<&Timeline>) {
        self.confined.store(stream.map_or(ANY_STREAM, |stream| stream.id), Relaxed);
    }

    #[inline]
    pub(super) fn allows(&self, stream: &Timeline) -> bool {
        [ANY_STREAM, stream.id].contains(&self.confined.load(Relaxed))
    }
}

impl Drop for Allocation {
    #[inline]
    fn drop(&mut self) {
        let backing = std::mem::replace(&mut self.backing, Backing::Empty);
        let history = std::mem::take(self.history.get_mut());
        let count = self.count.take();
        match backing {
            Backing::Empty => {}
            _ if process::abandoned() => std::mem::forget((backing, history)),
            Backing::Device(block) => block.retire(history, count),
            // The user's code that drops foreign memory may block, so it runs only in the background.
            Backing::Pinned(_) if history.dependencies(Access::Write, None).is_empty() => {}
            _ => drop_when_unused(&history, (backing, count)),
        }
    }
}
