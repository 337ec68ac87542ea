//! Which stream a thread's work goes to.
//!
//! The first of these wins: the innermost stream scope on the thread, the task's stream, the stream chosen with
//! `set_current_stream`, and the thread's logical stream 0. Each is per context.

use super::set::{Owner, ThreadStreams};
use super::{Claim, Stream, StreamRef, StreamSet};
use crate::base::process;
use crate::base::scopes::{Open, Stack, Undo};
use crate::context::{Context, ContextGuard, Shared};
use crate::error::{Result, bail};
use parking_lot::RwLock;
use std::cell::RefCell;
use std::sync::atomic::{AtomicBool, Ordering::Acquire};
use std::sync::{Arc, Weak};

const MAX_LOGICAL_STREAMS: usize = 1024;

type TaskSource = Arc<dyn Fn(usize) -> Result<Option<Arc<Stream>>> + Send + Sync>;

/// Asks another language for its task's stream. The flag spares everyone else the lock.
pub(crate) static TASK_STREAMS: (AtomicBool, RwLock<Option<TaskSource>>) = (AtomicBool::new(false), RwLock::new(None));

pub(crate) struct Binding(StreamRef);

impl Undo for Binding {
    fn undo(self) {}

    fn withdraw(&mut self, _: &mut [&mut Self]) -> bool {
        true
    }
}

/// A context in which this thread has streams, and which of them is current outside any scope.
struct Visit {
    context: Weak<Shared>,
    current: Weak<Claim>,
    thread: usize,
}

impl Drop for Visit {
    fn drop(&mut self) {
        if let Some(context) = self.context.upgrade()
            && !process::forked()
        {
            let _streams = context.part::<StreamSet>().map(|set| set.threads.lock().remove(&self.thread));
        }
    }
}

thread_local! {
    static BINDINGS: RefCell<Stack<Binding>> = const { Stack::new() };
    static VISITS: RefCell<Vec<Visit>> = const { RefCell::new(Vec::new()) };
}

/// Restores the thread's current stream, and its context if that was changed, when dropped.
#[must_use = "the stream is restored as soon as the guard is dropped"]
pub struct StreamGuard {
    pub(crate) binding: Open<Binding>,
    pub(crate) context: ContextGuard,
}

impl StreamGuard {
    #[inline]
    pub(crate) fn new(context: ContextGuard, stream: StreamRef) -> Result<Self> {
        Ok(Self { binding: Open::begin(&BINDINGS, || Ok(Binding(stream)))?, context })
    }

    /// Ends this guard, and any that the code inside it left open.
    pub(crate) fn end_with_inner_scopes(self) {
        self.binding.end_inner_scopes();
        self.context.0.iter().for_each(Open::end_inner_scopes);
    }
}

fn with_binding<T>(context: &Arc<Shared>, act: impl FnOnce(&mut StreamRef) -> T) -> Option<T> {
    let find = |stack: &RefCell<Stack<Binding>>| {
        stack
            .borrow_mut()
            .open()
            .map(|bound| &mut bound.0)
            .find(|stream| Arc::ptr_eq(&stream.context, context))
            .map(act)
    };
    BINDINGS.try_with(find).ok().flatten()
}

/// The stream on which this thread or task enqueues work in `context`.
#[inline]
pub(crate) fn current(context: &Arc<Shared>) -> Result<Arc<Claim>> {
    if let Some(claim) = with_binding(context, |stream| stream.claim.clone()) {
        return Ok(claim);
    }
    if TASK_STREAMS.0.load(Acquire) {
        let source = TASK_STREAMS.1.read().clone();
        if let Some(stream) = source.map(|ask| ask(context.core.raw.address())).transpose()?.flatten() {
            return stream_in(context, &stream).map(|stream| stream.claim);
        }
    }
    let cached = VISITS.try_with(|visits| {
        visits.borrow().iter().find(|visit| visit.context.as_ptr() == Arc::as_ptr(context))?.current.upgrade()
    });
    cached.ok().flatten().map_or_else(|| logical(context, 0), Ok)
}

/// The context of the innermost stream scope on this thread, unless that is `context`.
#[inline]
pub(crate) fn innermost_scope(context: &Arc<Shared>) -> Option<Arc<Shared>> {
    let other = |bound: &mut Binding| (!Arc::ptr_eq(&bound.0.context, context)).then(|| bound.0.context.clone());
    BINDINGS.try_with(|stack| stack.borrow_mut().open().next().and_then(other)).ok().flatten()
}

fn stream_in(context: &Shared, stream: &Stream) -> Result<StreamRef> {
    let stream = stream.stream.get()?;
    context.core.require_same("this call", &stream.core, || "the stream".into())?;
    Ok(stream)
}

/// Changes this thread's streams in `context`, and arranges for their reuse when the thread ends.
fn with_thread_streams<T>(context: &Arc<Shared>, act: impl FnOnce(&mut ThreadStreams) -> T) -> Result<T> {
    let set = context.part::<StreamSet>()?;
    let thread = process::thread_number();
    let mut threads = set.threads.lock();
    let streams = threads.entry(thread).or_default();
    let result = act(streams);
    let current = streams.chosen.as_ref().or(streams.logical.get(&0)).map(Arc::downgrade).unwrap_or_default();
    drop(threads);
    let remembered = VISITS.try_with(|visits| {
        let mut visits = visits.borrow_mut();
        visits.retain(|visit| visit.context.strong_count() > 0);
        match visits.iter_mut().find(|visit| visit.context.as_ptr() == Arc::as_ptr(context)) {
            Some(visit) => visit.current = current,
            None => visits.push(Visit { context: Arc::downgrade(context), current, thread }),
        }
    });
    if remembered.is_err() {
        // The thread is exiting, so nothing later would give the stream back.
        let _streams = set.threads.lock().remove(&thread);
    }
    Ok(result)
}

fn logical(context: &Arc<Shared>, index: usize) -> Result<Arc<Claim>> {
    if let Some(claim) = with_thread_streams(context, |streams| streams.logical.get(&index).cloned())? {
        return Ok(claim);
    }
    let claim = context.part::<StreamSet>()?.claim(0, Owner::Sdk)?;
    with_thread_streams(context, |streams| streams.logical.insert(index, claim.clone()))?;
    Ok(claim)
}

impl Context {
    /// The stream on which this thread or task enqueues work.
    pub fn current_stream(&self) -> Result<Arc<Stream>> {
        let context = self.shared.get()?;
        context.core.check()?;
        Ok(Stream::of(StreamRef { claim: current(&context)?, context }))
    }

    /// Replaces this thread's current stream, until the enclosing stream guard is dropped if there is one.
    pub fn set_current_stream(&self, stream: &Stream) -> Result<()> {
        let context = self.shared.get()?;
        let stream = stream_in(&context, stream)?;
        if with_binding(&context, |bound| std::mem::replace(bound, stream.clone())).is_none() {
            with_thread_streams(&context, |streams| streams.chosen.replace(stream.claim))?;
        }
        Ok(())
    }

    /// This thread's logical stream `index`, below 1024. Number 0 is its usual one.
    pub fn thread_stream(&self, index: usize) -> Result<Arc<Stream>> {
        if index >= MAX_LOGICAL_STREAMS {
            bail!(TooLarge, "thread_stream({index}): a thread has at most {MAX_LOGICAL_STREAMS} logical streams");
        }
        let context = self.shared.get()?;
        context.core.check()?;
        Ok(Stream::of(StreamRef { claim: logical(&context, index)?, context }))
    }
}
