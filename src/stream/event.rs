//! Events that users make.

use super::timeline::has_finished;
use super::{Timeline, current, poller};
use crate::base::stats::{Count, Counter};
use crate::base::{slot::Slot, wait};
use crate::context::{Context, Core, Shared, reclaim::JobKind};
use crate::driver::stream::RawEvent;
use crate::error::{Result, bail};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{fmt, sync::Arc};

/// A point in a stream's work.
pub struct Event {
    inner: Slot<Arc<Inner>>,
    timing: bool,
}

struct Inner {
    context: Arc<Shared>,
    raw: RawEvent,
    /// Whether the SDK has recorded it, or another library may have.
    recorded: AtomicBool,
    count: Option<Count>,
}

/// Makes the host wait for an event of this context.
fn wait_for(core: &Core, event: RawEvent) -> Result<()> {
    wait::until(|| {
        let _active = core.activate()?;
        has_finished(&event)
    })
}

fn is_done(core: &Core, event: RawEvent) -> Result<bool> {
    let _active = core.activate()?;
    Ok(event.is_done()?)
}

impl Context {
    /// A new event. Only events made with `timing` can measure time.
    pub fn event(&self, timing: bool) -> Result<Arc<Event>> {
        let context = self.shared.get()?;
        let _active = context.core.activate()?;
        let raw = RawEvent::create(timing)?;
        let count = Some(Counter::Events.hold(1));
        let inner = Arc::new(Inner { context, raw, recorded: AtomicBool::new(false), count });
        Ok(Arc::new(Event { inner: Slot::new("event", inner), timing }))
    }
}

impl Event {
    /// The raw `CUevent`.
    pub fn handle(&self) -> Result<usize> {
        let inner = self.inner.get()?;
        inner.recorded.store(true, Relaxed);
        inner.context.core.check().map(|()| inner.raw.address())
    }

    /// Makes it stand for the work now on the current stream.
    pub fn record(&self) -> Result<()> {
        self.record_on(&current(&self.inner.get()?.context)?.timeline)
    }

    pub(super) fn record_on(&self, stream: &Timeline) -> Result<()> {
        let inner = self.inner.get()?;
        stream.core.require_same("the stream", &inner.context.core, || "the event".into())?;
        let _active = stream.core.activate()?;
        stream.refuse_capture("recording an event")?;
        stream.enqueue(|| Ok(inner.raw.record(stream.raw)?))?;
        inner.recorded.store(true, Relaxed);
        Ok(())
    }

    pub(super) fn hold_back(&self, stream: &Timeline) -> Result<()> {
        let inner = self.inner.get()?;
        inner.context.core.check()?;
        let _active = stream.core.activate()?;
        stream.refuse_capture("waiting for an event")?;
        stream.enqueue(|| Ok(stream.raw.wait_event(inner.raw)?))
    }

    /// Whether that work has finished. An event that was never recorded is done.
    pub fn is_done(&self) -> Result<bool> {
        let inner = self.inner.get()?;
        is_done(&inner.context.core, inner.raw)
    }

    /// Waits for that work.
    pub fn synchronize(&self) -> Result<()> {
        let inner = self.inner.get()?;
        wait_for(&inner.context.core, inner.raw)
    }

    /// Waits for that work without blocking a thread.
    pub fn finished(&self) -> impl Future<Output = Result<()>> + Send + use<> {
        poller::when(self.inner.get().map(|inner| move || is_done(&inner.context.core, inner.raw)))
    }

    /// Milliseconds from this event to `end`. It waits for both, and both need `timing`.
    pub fn elapsed_ms(&self, end: &Self) -> Result<f64> {
        let first = self.inner.get()?;
        let last = end.inner.get()?;
        if !(self.timing && end.timing) {
            bail!(InvalidArgument, "elapsed_ms needs two events that were made with timing switched on");
        }
        if !(first.recorded.load(Relaxed) && last.recorded.load(Relaxed)) {
            bail!(InvalidArgument, "elapsed_ms needs two events that have been recorded");
        }
        let core = &first.context.core;
        core.require_same("the first event", &last.context.core, || "the second event".into())?;
        wait_for(core, first.raw).and_then(|()| wait_for(core, last.raw))?;
        let _active = core.activate()?;
        Ok(first.raw.milliseconds_until(last.raw)?.into())
    }

    /// Lets go of the event.
    pub fn close(&self) {
        self.inner.close();
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        let raw = self.raw;
        let count = self.count.take();
        // SAFETY: this value owned the event.
        self.context
            .core
            .destroy_later(JobKind::Polling, "destroying an event", count, move || unsafe { raw.destroy() });
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Event({}{})", if self.timing { "timed" } else { "untimed" }, self.inner.state())
    }
}
