//! What the SDK learns while a pipeline's body runs on this thread: where its work goes, and what a graph must keep.

use crate::base::access::Access;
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
    stream_id: u64,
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

pub(super) struct Log {
    stream_id: u64,
    pub(super) kept: Vec<Kept>,
    pub(super) spoiled: Option<CudaError>,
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

pub(crate) fn watch_body<T>(stream_id: u64, strict: bool, body: impl FnOnce() -> T) -> (T, Observed) {
    let running = Running { stream_id, strict, observed: Observed::default() };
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

/// Whether work on that stream would be left out of the graph of a body that is running on this thread.
#[inline]
pub(super) fn is_wrong_stream(stream_id: u64) -> bool {
    BODY.get().is_some_and(|running| running.strict && running.stream_id != stream_id)
}

/// Notes that real work, and not only a declaration, went to that stream.
#[inline]
pub(crate) fn note_work(stream_id: u64) {
    if let Some(mut running) = BODY.get().filter(|running| running.stream_id == stream_id) {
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

pub(super) fn start_log(stream_id: u64) {
    LOG.set(Some(Log { stream_id, kept: Vec::new(), spoiled: None }));
}

pub(super) fn take_log() -> Option<Log> {
    LOG.take()
}

fn with_log<T>(stream_id: u64, act: impl FnOnce(&mut Log) -> T) -> Option<T> {
    LOG.try_with(|log| log.borrow_mut().as_mut().filter(|log| log.stream_id == stream_id).map(act)).ok().flatten()
}

/// Whether it is this thread that is capturing that stream.
pub(super) fn is_recording(stream_id: u64) -> bool {
    with_log(stream_id, |_| ()).is_some()
}

pub(crate) fn keep(stream_id: u64, objects: impl IntoIterator<Item = Kept>) {
    with_log(stream_id, |log| log.kept.extend(objects));
}

/// The graph is captured again once `revision` is no longer `seen`.
pub(crate) fn keep_revision(stream_id: u64, revision: &Revision, seen: usize) {
    keep(stream_id, [(Arc::new(KeptRevision { revision: revision.clone(), seen }) as _, Access::Read)]);
}

/// Fails the capture even if the body catches the error, because the graph would lack what it asked for.
pub(super) fn spoil(stream_id: u64, error: &CudaError) {
    with_log(stream_id, |log| _ = log.spoiled.get_or_insert_with(|| error.clone()));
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
