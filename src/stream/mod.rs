//! Streams, events and each thread's current stream.

mod backlog;
pub(crate) mod capture;
mod current;
mod event;
pub(crate) mod poller;
mod recording;
mod set;
mod timeline;

pub use current::StreamGuard;
#[cfg(feature = "ffi")]
pub(crate) use current::{Binding, TASK_STREAMS};
pub(crate) use current::{current, innermost_scope};
pub use event::Event;
pub(crate) use recording::Recording;
pub(crate) use set::{Claim, StreamSet};
pub(crate) use timeline::{Kind, Mode, Timeline};

use crate::base::slot::Slot;
use crate::context::{Context, ContextGuard, Shared};
use crate::driver::stream::RawStream;
use crate::error::{Result, bail};
use std::{fmt, hash::Hash, sync::Arc};

/// A stream, with the context that it keeps alive.
#[derive(Clone)]
pub(crate) struct StreamRef {
    pub(crate) context: Arc<Shared>,
    pub(crate) claim: Arc<Claim>,
}

impl std::ops::Deref for StreamRef {
    type Target = Arc<Timeline>;

    fn deref(&self) -> &Arc<Timeline> {
        &self.claim.timeline
    }
}

/// A queue of GPU work that runs in order.
pub struct Stream {
    pub(crate) stream: Slot<StreamRef>,
    /// The context's id and the raw stream.
    identity: (u64, RawStream),
}

impl Stream {
    pub(crate) fn of(stream: StreamRef) -> Arc<Self> {
        Arc::new(Self { identity: (stream.core.name.id, stream.raw), stream: Slot::new("stream", stream) })
    }

    /// A second handle on this stream, which can be closed on its own.
    pub fn try_clone(&self) -> Result<Arc<Self>> {
        self.stream.get().map(Self::of)
    }

    /// The raw `CUstream`. From now on each use of a buffer on this stream also records an event.
    pub fn handle(&self) -> Result<usize> {
        let stream = self.stream.get()?;
        stream.export()?;
        Ok(stream.raw.address())
    }

    /// Its context.
    pub fn context(&self) -> Result<Arc<Context>> {
        Ok(Arc::new(Context::of(self.stream.get()?.context)))
    }

    /// Its priority. A lower number is a higher priority.
    pub fn priority(&self) -> Result<i32> {
        let stream = self.stream.get()?;
        let _active = stream.core.activate()?;
        Ok(stream.raw.priority()?)
    }

    /// Makes it this thread's current stream, and its context current, until the guard is dropped.
    pub fn enter(&self) -> Result<StreamGuard> {
        let stream = self.stream.get()?;
        StreamGuard::new(ContextGuard::enter(&stream.context)?, stream)
    }

    /// Makes it this thread's current stream until the guard is dropped, and leaves the current context alone.
    pub fn make_current(&self) -> Result<StreamGuard> {
        StreamGuard::new(ContextGuard(None), self.stream.get()?)
    }

    /// Runs an async task with this as its current stream and its context current, on whichever thread polls it.
    pub async fn in_task<T>(&self, task: impl Future<Output = T>) -> Result<T> {
        let mut task = std::pin::pin!(task);
        std::future::poll_fn(|waker| {
            let _inside = self.enter()?;
            task.as_mut().poll(waker).map(Ok)
        })
        .await
    }

    /// Whether work on it is being captured into a graph, by a pipeline or by another library.
    pub fn is_capturing(&self) -> Result<bool> {
        let stream = self.stream.get()?;
        let _active = stream.core.activate()?;
        Ok(stream.raw.is_capturing()?)
    }

    /// Whether all its work has finished.
    pub fn is_done(&self) -> Result<bool> {
        self.stream.get()?.is_done()
    }

    /// Waits for the work now on it.
    pub fn synchronize(&self) -> Result<()> {
        self.stream.get()?.synchronize()
    }

    /// Waits for the work now on it without blocking a thread. Dropping the future leaves the work running.
    pub fn finished(&self) -> impl Future<Output = Result<()>> + Send + use<> {
        poller::when(self.stream.get().and_then(|stream| {
            let point = stream.tail_to_wait_for("waiting for a stream")?;
            let timeline = Arc::clone(&stream);
            Ok(move || timeline.has_reached(point))
        }))
    }

    /// Makes `event` stand for the work now on this stream.
    pub fn record(&self, event: &Event) -> Result<()> {
        event.record_on(self.stream.get()?.as_ref())
    }

    /// Makes later work on this stream wait for `event`.
    pub fn wait_event(&self, event: &Event) -> Result<()> {
        event.hold_back(self.stream.get()?.as_ref())
    }

    /// Makes later work on this stream wait for the work now on `other`.
    pub fn wait_stream(&self, other: &Self) -> Result<()> {
        let this = self.stream.get()?;
        let that = other.stream.get()?;
        if self == other {
            return Ok(());
        }
        let point = that.tail_to_wait_for("wait_stream")?;
        let _active = this.core.activate()?;
        this.refuse_capture("wait_stream")?;
        this.follow(&that, point)
    }

    /// Lets go of the stream. Its work still runs.
    pub fn close(&self) {
        self.stream.close();
    }
}

impl Context {
    /// A stream that nothing else uses. A lower number is a higher priority, clamped to the device's range.
    pub fn stream(&self, priority: i32) -> Result<Arc<Stream>> {
        let context = self.shared.get()?;
        let claim = context.part::<StreamSet>()?.claim(priority, set::Owner::User)?;
        Ok(Stream::of(StreamRef { context, claim }))
    }

    /// Another library's stream in this context. 0 and 1 name the legacy default stream, and 2 this thread's own.
    ///
    /// # Safety
    /// `handle` is a `CUstream` that is alive during each call that names the result or finds it current. It is
    /// touched at no other time, so its owner may destroy it after those.
    pub unsafe fn stream_from_raw(&self, handle: usize) -> Result<Arc<Stream>> {
        if handle > 2 && (handle < 4096 || !handle.is_multiple_of(8)) {
            bail!(InvalidArgument, "{handle:#x} is not a CUstream");
        }
        let context = self.shared.get()?;
        // SAFETY: the caller's word.
        let claim = context.part::<StreamSet>()?.borrow(unsafe { RawStream::from_address(handle) })?;
        Ok(Stream::of(StreamRef { context, claim }))
    }

    /// Waits for the work now on the SDK's streams, one by one, so that no capture is spoiled.
    pub fn synchronize(&self) -> Result<()> {
        self.shared.get()?.part::<StreamSet>()?.synchronize()
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Stream({:#x}{})", self.identity.1.address(), self.stream.state())
    }
}

impl PartialEq for Stream {
    fn eq(&self, other: &Self) -> bool {
        self.identity == other.identity
    }
}

impl Eq for Stream {}

impl Hash for Stream {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.identity.hash(state);
    }
}
