//! What the SDK learns while a pipeline's body runs on this thread: where its work goes, and what a graph must keep.

use super::Timeline;
use crate::base::access::Access;
use crate::base::report;
use crate::driver::stream::RawGraph;
use crate::error::{CudaError, Result};
use std::any::Any;
use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

/// An object that captured work uses, and how.
pub(crate) type Kept = (Arc<dyn Any + Send + Sync>, Access);

/// Counts the changes to something that captured work depends on.
#[derive(Clone, Default)]
pub(crate) struct Revision(Arc<AtomicUsize>);

impl Revision {
    #[inline]
    pub(crate) fn now(&self) -> usize {
        self.0.load(SeqCst)
    }

    #[inline]
    pub(crate) fn is_first(&self) -> bool {
        self.now() == 0
    }

    pub(crate) fn advance(&self) {
        self.0.fetch_add(1, SeqCst);
    }
}

/// A revision as a graph found it.
pub(crate) struct KeptRevision {
    revision: Revision,
    seen: usize,
}

impl KeptRevision {
    pub(crate) fn is_current(&self) -> bool {
        self.revision.now() == self.seen
    }

    pub(crate) fn is_of_same_thing(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.revision.0, &other.revision.0)
    }
}

#[derive(Clone, Copy)]
struct Running {
    stream: u64,
    /// Whether work on any other stream is an error.
    strict: bool,
    observed: Observed,
}

/// What the SDK saw a body do on its own thread.
#[derive(Clone, Copy, Default)]
pub(crate) struct Observed {
    /// How many operations it put on the lane's stream through the SDK.
    pub(crate) operations: usize,
    pub(crate) met_closed_buffer: bool,
}

struct Log {
    stream: u64,
    kept: Vec<Kept>,
    spoiled: Option<CudaError>,
}

thread_local! {
    static BODY: Cell<Option<Running>> = const { Cell::new(None) };
    static LOG: RefCell<Option<Log>> = const { RefCell::new(None) };
}

fn with_body<T>(running: Option<Running>, work: impl FnOnce() -> T) -> T {
    struct Restore(Option<Running>);
    impl Drop for Restore {
        fn drop(&mut self) {
            BODY.set(self.0);
        }
    }
    let _restore = Restore(BODY.replace(running));
    work()
}

pub(crate) fn watch_body<T>(stream: &Timeline, strict: bool, body: impl FnOnce() -> T) -> (T, Observed) {
    let running = Running { stream: stream.id, strict, observed: Observed::default() };
    with_body(Some(running), || {
        let outcome = body();
        (outcome, BODY.get().map(|running| running.observed).unwrap_or_default())
    })
}

/// Runs a finaliser, which is no part of a body that a collector happens to call it from.
#[cfg(feature = "ffi")]
pub fn outside_body<T>(finaliser: impl FnOnce() -> T) -> T {
    with_body(None, finaliser)
}

pub(crate) fn is_inside_body() -> bool {
    BODY.get().is_some()
}

#[inline]
pub(super) fn check_stream(stream: &Timeline) -> Result<()> {
    if BODY.get().is_some_and(|running| running.strict && running.stream != stream.id) {
        return Err(wrong_stream(stream));
    }
    Ok(())
}

#[cold]
pub(crate) fn wrong_stream(stream: &Timeline) -> CudaError {
    CudaError::WrongStream(format!(
        "the pipeline's body used stream {:#x}, which is not its lane's, so a graph would leave that work out: put \
         all of it on lane.stream",
        stream.raw.address()
    ))
}

/// Notes that real work, and not only a declaration, went to `stream`.
#[inline]
pub(crate) fn note_work(stream: &Timeline) {
    if let Some(mut running) = BODY.get().filter(|running| running.stream == stream.id) {
        running.observed.operations += 1;
        BODY.set(Some(running));
    }
}

#[cold]
pub(crate) fn note_closed_buffer() {
    if let Some(mut running) = BODY.get() {
        running.observed.met_closed_buffer = true;
        BODY.set(Some(running));
    }
}

fn with_log<T>(stream: &Timeline, act: impl FnOnce(&mut Log) -> T) -> Option<T> {
    LOG.try_with(|log| log.borrow_mut().as_mut().filter(|log| log.stream == stream.id).map(act)).ok().flatten()
}

/// Whether it is this thread that is capturing `stream`.
pub(super) fn is_recording(stream: &Timeline) -> bool {
    with_log(stream, |_| ()).is_some()
}

pub(crate) fn keep(stream: &Timeline, objects: impl IntoIterator<Item = Kept>) {
    with_log(stream, |log| log.kept.extend(objects));
}

/// The graph is captured again once `revision` is no longer `seen`.
pub(crate) fn keep_revision(stream: &Timeline, revision: &Revision, seen: usize) {
    keep(stream, [(Arc::new(KeptRevision { revision: revision.clone(), seen }) as _, Access::Read)]);
}

/// Fails the capture even if the body catches the error, because the graph would lack what it asked for.
pub(super) fn spoil(stream: &Timeline, error: &CudaError) {
    with_log(stream, |log| _ = log.spoiled.get_or_insert_with(|| error.clone()));
}

/// Fails, and spoils the capture, if this thread is making one: a replay would not repeat what the host does.
pub(crate) fn refuse_host_work(what: &str) -> Result<()> {
    let spoil = |log: &mut Log| {
        let error =
            CudaError::Capturing(format!("{what} on the host cannot be captured, since a graph would not repeat it"));
        log.spoiled.get_or_insert(error).clone()
    };
    match LOG.try_with(|log| log.borrow_mut().as_mut().map(spoil)) {
        Ok(Some(error)) => Err(error),
        _ => Ok(()),
    }
}

/// A capture in progress on this thread. Dropping it throws the graph away. The context must stay current.
pub(crate) struct Recording(Option<Arc<Timeline>>);

/// A graph that is not yet instantiated. The context must stay current.
pub(crate) struct Captured {
    pub(crate) graph: RawGraph,
    pub(crate) kept: Vec<Kept>,
}

impl Recording {
    pub(super) fn new(stream: Arc<Timeline>) -> Self {
        LOG.set(Some(Log { stream: stream.id, kept: Vec::new(), spoiled: None }));
        Self(Some(stream))
    }

    pub(crate) fn finish(mut self) -> Result<Captured> {
        Self::end(&self.0.take().expect("only `finish` and `drop` take it"))
    }

    fn end(stream: &Timeline) -> Result<Captured> {
        let log = LOG.take().expect("`new` set it");
        let alive = stream.core.check();
        if alive.as_ref().is_err_and(CudaError::is_terminal) {
            alive.clone()?;
        }
        let ended = stream.raw.end_capture();
        if ended.is_err() && stream.raw.is_capturing().unwrap_or(true) {
            // A stream that is left capturing would be lost to its lane for good.
            _ = stream.raw.end_capture().map(|graph| Captured { graph, kept: Vec::new() });
        }
        stream.capture_has_ended();
        let captured = Captured { graph: ended?, kept: log.kept };
        if let Some(error) = log.spoiled {
            return Err(error);
        }
        alive?;
        Ok(captured)
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        if let Some(stream) = self.0.take() {
            _ = Self::end(&stream);
        }
    }
}

impl Drop for Captured {
    fn drop(&mut self) {
        // SAFETY: this value owns the graph, and an instantiated graph does not depend on it.
        report::clean_up("destroying a graph", || Ok(unsafe { self.graph.destroy() }?));
    }
}
