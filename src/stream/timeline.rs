//! A stream as a numbered series of operations, which other streams and the host can wait for.
//!
//! Note [Lazy events]: an operation only takes the next number. An event is recorded when someone first needs to wait
//! for that number, so staying on one stream costs no driver call. That is safe only while the stream cannot be
//! destroyed or start capturing unseen. So a borrowed or exported stream gets an event after each operation, and a
//! lane's stream gets one before its capture begins.
//!
//! Note [Waits that the sanitizer sees]: a stream need not wait for a point that the host has seen pass. But
//! compute-sanitizer's `--track-stream-ordered-races` learns nothing from an event query, and tells only the streams
//! that exist at the time about a host's wait. So a successful query is followed by a wait, which returns at once, and
//! making a stream queries the context's spare one, which passes on what that knows. Neither orders any pending work.

use super::backlog::UploadBacklog;
use super::capture;
use crate::base::stats::{Count, Counter};
use crate::base::sync::{AtomicBool, AtomicU64};
use crate::base::{process, wait};
use crate::context::{Core, reclaim::JobKind};
use crate::driver::stream::{RawEvent, RawStream};
use crate::error::{CudaError, Result, bail};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::*;

/// Beyond this many pending events, the newest is moved forward instead: waits are then longer than they need be.
const MAX_EVENTS: usize = 64;
/// The driver's queue holds about 1,024 operations, and a launch blocks when it is full.
const DEEP_QUEUE: u64 = 512;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Owned,
    /// A lane's, which only the SDK may capture.
    Lane,
    /// The legacy default stream: another's, but never destroyed.
    Legacy,
    Borrowed,
    /// The default stream of the thread with this number.
    PerThread(usize),
}

/// What becomes of work that is enqueued now.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Mode {
    Run,
    OwnCapture,
    ForeignCapture,
}

#[derive(Default)]
struct Events {
    /// Each event covers every operation up to its number. A waiter's clone keeps it from being recorded again.
    pending: VecDeque<(u64, Arc<RawEvent>)>,
    spare: Vec<Arc<RawEvent>>,
}

/// Queries an event. The context must be current. See Note [Waits that the sanitizer sees].
pub(super) fn has_finished(event: &RawEvent) -> Result<bool> {
    if !event.is_done()? {
        return Ok(false);
    }
    event.synchronize()?;
    Ok(true)
}

pub(crate) struct Timeline {
    pub(crate) core: Arc<Core>,
    pub(crate) raw: RawStream,
    pub(crate) kind: Kind,
    pub(crate) id: u64,
    pub(super) priority: i32,
    /// The number of the latest operation.
    issued: AtomicU64,
    /// The number up to which the host has seen everything finish.
    completed: AtomicU64,
    /// Whether other libraries have the handle. See Note [Lazy events].
    exported: AtomicBool,
    /// Changes only under the lock on `events`.
    capturing: AtomicBool,
    events: Mutex<Events>,
    /// For each other stream, the number that this one has already been made to wait for.
    followed: Mutex<FxHashMap<u64, u64>>,
    pub(crate) uploads: Mutex<UploadBacklog>,
    count: Option<Count>,
}

impl Timeline {
    pub(super) fn new(core: Arc<Core>, raw: RawStream, kind: Kind, priority: i32) -> Arc<Self> {
        static NEXT_ID: std::sync::atomic::AtomicU64 = std::sync::atomic::AtomicU64::new(0);
        let ours = matches!(kind, Kind::Owned | Kind::Lane);
        Arc::new(Self {
            core,
            raw,
            kind,
            id: NEXT_ID.fetch_add(1, Relaxed),
            priority,
            issued: AtomicU64::new(0),
            completed: AtomicU64::new(0),
            exported: AtomicBool::new(!ours),
            capturing: AtomicBool::new(false),
            events: Mutex::default(),
            followed: Mutex::default(),
            uploads: Mutex::default(),
            count: ours.then(|| Counter::DriverStreams.hold(1)),
        })
    }

    /// Whether the handle stays valid for as long as this value lives.
    pub(crate) fn is_durable(&self) -> bool {
        matches!(self.kind, Kind::Owned | Kind::Lane | Kind::Legacy)
    }

    /// Whether the host has already seen this point pass. It asks the driver nothing.
    #[inline]
    pub(crate) fn is_past(&self, point: u64) -> bool {
        self.completed.load(Acquire) >= point
    }

    pub(crate) fn latest(&self) -> u64 {
        self.issued.load(SeqCst)
    }

    pub(super) fn export(&self) -> Result<()> {
        if self.kind == Kind::Lane || self.exported.load(SeqCst) {
            return self.core.check();
        }
        let _active = self.core.activate()?;
        self.exported.store(true, SeqCst);
        if let Err(error) = self.event_for(self.latest()) {
            self.exported.store(false, SeqCst);
            return Err(error);
        }
        Ok(())
    }

    /// Readies an idle stream for a new owner, unless it still has work: that would stall the new one.
    pub(super) fn try_recycle(&self) -> Result<bool> {
        // Only the driver knows, since a wait for another stream takes no number.
        let idle = match self.is_done() {
            Err(CudaError::Capturing(_)) => false,
            answer => answer?,
        };
        if idle {
            self.exported.store(false, SeqCst);
        }
        self.core.check()?;
        Ok(idle)
    }

    /// Checks that this thread may enqueue work here now. The context must be current.
    #[inline]
    pub(crate) fn admit(&self) -> Result<Mode> {
        if capture::is_wrong_stream(self.id) {
            return Err(self.wrong_stream());
        }
        self.mode()
    }

    #[cold]
    pub(crate) fn wrong_stream(&self) -> CudaError {
        CudaError::WrongStream(format!(
            "the pipeline's body used stream {:#x}, which is not its lane's, so a graph would leave that work out: \
             put all of it on lane.stream",
            self.raw.address()
        ))
    }

    #[inline]
    fn mode(&self) -> Result<Mode> {
        if matches!(self.kind, Kind::PerThread(owner) if owner != process::thread_number()) {
            bail!(WrongThread, "this is another thread's per-thread default stream: borrow it on this thread");
        }
        if self.capturing.load(Acquire) {
            if !capture::is_recording(self.id) {
                bail!(Capturing, "another thread is capturing this lane's stream: use it only from the body");
            }
            return Ok(Mode::OwnCapture);
        }
        Ok(if self.exported.load(SeqCst) && self.raw.is_capturing()? { Mode::ForeignCapture } else { Mode::Run })
    }

    /// Fails if this stream is capturing, since `what` cannot be replayed. The context must be current.
    pub(crate) fn refuse_capture(&self, what: &str) -> Result<()> {
        match self.mode()? {
            Mode::Run => Ok(()),
            _ => Err(self.uncapturable(what)),
        }
    }

    fn uncapturable(&self, what: &str) -> CudaError {
        let error = CudaError::Capturing(format!("{what} cannot be done on a stream that is being captured"));
        capture::spoil(self.id, &error);
        error
    }

    /// Makes a call that enqueues work, which blocks if the driver's queue is full. The context must be current.
    #[inline]
    pub(crate) fn enqueue<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        if !wait::is_in_interpreter() {
            return work();
        }
        // Only an interpreter cares whether a call may block, so only there is the depth kept track of.
        let latest = self.latest();
        if latest % (DEEP_QUEUE / 4) == DEEP_QUEUE / 4 - 1 && !self.is_past(latest) {
            let previous = self.events.lock().pending.back().map(|(point, _)| *point);
            if let Some(point) = previous {
                self.has_reached(point)?;
            }
            self.event_for(latest)?;
        }
        if self.is_past(latest.saturating_sub(DEEP_QUEUE)) { work() } else { wait::detached(work) }
    }

    /// Numbers the operation that was just enqueued. The context must be current.
    ///
    /// The number is good even when this also gives an error.
    #[inline]
    pub(crate) fn advance(&self) -> (u64, Result<()>) {
        let point = self.issued.fetch_add(1, SeqCst) + 1;
        if !self.exported.load(SeqCst) {
            return (point, Ok(()));
        }
        let recorded = self.record(&mut self.events.lock()).map(drop);
        if recorded.is_err() && wait::detached(|| self.raw.synchronize()).is_ok() {
            // No event could be recorded for it later, so there must be nothing left to wait for.
            self.completed.fetch_max(point, AcqRel);
        }
        (point, recorded)
    }

    /// Records an event that covers all operations so far. The context must be current.
    fn record(&self, events: &mut Events) -> Result<Arc<RawEvent>> {
        let point = self.latest();
        if events.pending.len() >= MAX_EVENTS / 2 && point.is_multiple_of(16) {
            // A query costs ten times a record, so one query retires many events.
            let (middle, event) = &events.pending[events.pending.len() / 2];
            if has_finished(event)? {
                self.completed.fetch_max(*middle, AcqRel);
            }
        }
        while let Some((_, event)) = events.pending.pop_front_if(|(point, _)| self.is_past(*point)) {
            events.spare.push(event);
        }
        let full = events.pending.len() >= MAX_EVENTS;
        if full
            && let Some((newest, event)) = events.pending.back_mut()
            && Arc::strong_count(event) == 1
        {
            event.record(self.raw)?;
            *newest = point;
            return Ok(event.clone());
        }
        let event = match events.spare.iter().rposition(|event| Arc::strong_count(event) == 1) {
            Some(index) => events.spare.swap_remove(index),
            None => Arc::new(RawEvent::create(false)?),
        };
        let recorded = event.record(self.raw);
        if recorded.is_err() {
            events.spare.push(event.clone());
        }
        recorded?;
        events.pending.push_back((point, event.clone()));
        Ok(event)
    }

    /// The earliest event that covers `point`, or none if that has passed.
    pub(crate) fn event_for(&self, point: u64) -> Result<Option<Arc<RawEvent>>> {
        if self.is_past(point) {
            return Ok(None);
        }
        let _active = self.core.activate()?;
        let mut events = self.events.lock();
        if self.is_past(point) {
            return Ok(None);
        }
        match events.pending.iter().find(|(covered, _)| *covered >= point) {
            Some((_, event)) => Ok(Some(event.clone())),
            None if self.is_durable() => self.record(&mut events).map(Some),
            // Another thread is between numbering an operation and recording its event, so nothing has been handed over yet.
            None => Ok(events.pending.back().map(|(_, event)| event.clone())),
        }
    }

    /// A point after all the work now on the stream, other libraries' included. There is none while one captures it.
    pub(crate) fn record_tail(&self) -> Result<Option<u64>> {
        let _active = self.core.activate()?;
        let mut events = self.events.lock();
        if self.capturing.load(Acquire) {
            // What a lane is capturing is not work yet, and an event covers all before it.
            return Ok(Some(self.latest()));
        }
        if self.raw.is_capturing()? {
            return Ok(None);
        }
        let point = self.issued.fetch_add(1, SeqCst) + 1;
        self.record(&mut events)?;
        if self.exported.load(SeqCst) && self.raw.is_capturing()? {
            // A capture has just begun. If it took the event, asking about that would spoil it.
            let captured = events.pending.pop_back();
            events.spare.extend(captured.map(|(_, event)| event));
            return Ok(None);
        }
        Ok(Some(point))
    }

    /// Like `record_tail`, for a caller who is about to wait.
    pub(crate) fn tail_to_wait_for(&self, what: &str) -> Result<u64> {
        if let Kind::PerThread(_) = self.kind {
            let _active = self.core.activate()?;
            self.mode()?;
        }
        match self.record_tail()? {
            Some(point) if !capture::is_recording(self.id) => Ok(point),
            _ => Err(self.uncapturable(what)),
        }
    }

    pub(crate) fn has_reached(&self, point: u64) -> Result<bool> {
        match self.event_for(point)? {
            Some(event) => self.poll(&event),
            None => Ok(true),
        }
    }

    /// Whether one of this stream's events has finished, which it then notes.
    fn poll(&self, event: &Arc<RawEvent>) -> Result<bool> {
        let _active = self.core.activate()?;
        let done = has_finished(event)?;
        if done {
            self.note_finished(event);
        }
        Ok(done)
    }

    fn note_finished(&self, event: &Arc<RawEvent>) {
        if let Some((covered, _)) = self.events.lock().pending.iter().find(|(_, other)| Arc::ptr_eq(event, other)) {
            self.completed.fetch_max(*covered, AcqRel);
        }
    }

    /// Makes the host wait for `point`.
    pub(crate) fn wait_for(&self, point: u64) -> Result<()> {
        // Held for the whole wait, the event cannot be moved on to later work.
        let Some(event) = self.event_for(point)? else { return Ok(()) };
        wait::until(|| self.poll(&event))
    }

    /// It polls an event. The driver's own wait would spin for as long as it lasts, could not be interrupted, and
    /// would spoil a capture that a lane began meanwhile.
    pub(crate) fn synchronize(&self) -> Result<()> {
        self.wait_for(self.tail_to_wait_for("waiting for a stream")?)
    }

    pub(super) fn is_done(&self) -> Result<bool> {
        let _active = self.core.activate()?;
        let _no_capture_begins = self.events.lock();
        if self.kind == Kind::Lane && self.capturing.load(Acquire) && !capture::is_recording(self.id) {
            return Ok(false);
        }
        self.refuse_capture("querying a stream")?;
        let point = self.latest();
        let done = self.raw.is_done()?;
        if done {
            self.completed.fetch_max(point, AcqRel);
        }
        Ok(done)
    }

    /// Makes later work on this stream wait for `point` on `other`. This stream's context must be current.
    pub(crate) fn follow(&self, other: &Self, point: u64) -> Result<()> {
        if self.followed.lock().get(&other.id).is_some_and(|&followed| followed >= point) {
            return Ok(());
        }
        if let Some(event) = other.event_for(point)? {
            self.raw.wait_event(*event)?;
        }
        let mut followed = self.followed.lock();
        if followed.len() >= 1024 {
            followed.clear();
        }
        followed.insert(other.id, point);
        Ok(())
    }

    /// The context must be current.
    pub(super) fn begin_capture(&self) -> Result<()> {
        let mut events = self.events.lock();
        self.issued.fetch_add(1, SeqCst);
        self.record(&mut events)?;
        self.raw.begin_capture()?;
        self.capturing.store(true, Release);
        Ok(())
    }

    pub(super) fn capture_has_ended(&self) {
        let _events = self.events.lock();
        self.capturing.store(false, Release);
    }
}

impl Drop for Timeline {
    fn drop(&mut self) {
        let Events { pending, spare } = std::mem::take(self.events.get_mut());
        let mut events: Vec<RawEvent> =
            pending.into_iter().map(|(_, event)| event).chain(spare).map(|event| *event).collect();
        let count = self.count.take();
        let mut stream = None;
        if count.is_some() {
            stream = Some(self.raw);
        } else if events.is_empty() {
            return;
        }
        self.core.destroy_later(JobKind::Polling, "destroying a stream", count, move || {
            // SAFETY: the timeline owned these, and each is forgotten once destroyed, so a second try skips it.
            unsafe {
                while let Some(event) = events.last() {
                    event.destroy()?;
                    events.pop();
                }
                if let Some(stream) = stream {
                    stream.destroy()?;
                }
                Ok(())
            }
        });
    }
}
