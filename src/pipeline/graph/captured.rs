//! A captured request, with everything of ours that it uses, and the check that it is still right to replay.

use super::ForeignMemory;
use crate::base::access::Access;
use crate::base::stats::{Count, Counter};
use crate::context::{Core, reclaim::JobKind};
use crate::driver::stream::{RawGraph, RawGraphExec};
use crate::error::Result;
use crate::memory::ordering::{self, Uses};
use crate::memory::{Allocation, Scratch};
use crate::stream::{Timeline, capture::Kept, capture::KeptRevision};
use std::sync::atomic::{AtomicBool, Ordering::*};
use std::{any::Any, sync::Arc};

/// Lets a body's helper say, at any later time, that a graph must be captured again.
#[derive(Clone, Default)]
pub struct GraphSwitch(Arc<AtomicBool>);

impl GraphSwitch {
    #[cfg(feature = "ffi")]
    #[allow(missing_docs)]
    pub fn discard(&self) {
        self.0.store(true, Release);
    }

    pub(crate) fn is_discarded(&self) -> bool {
        self.0.load(Acquire)
    }
}

/// What a graph points at.
pub(crate) struct Dependencies {
    pub(crate) uses: Uses,
    modules: Vec<Arc<dyn Any + Send + Sync>>,
    revisions: Vec<Arc<KeptRevision>>,
    /// The user's buffers, each with its count of releases at the capture.
    buffers: Vec<(Arc<Allocation>, usize)>,
    /// Those of the user's buffers that it writes.
    written: Vec<Arc<Allocation>>,
    /// Scratch and staging, which only graphs hold.
    pub(crate) private: Vec<Arc<Allocation>>,
    pub(crate) foreign: ForeignMemory,
    switch: GraphSwitch,
}

#[derive(PartialEq)]
pub(crate) enum Validity {
    Valid,
    /// The graph still has the buffer's memory, but the body may now use another.
    BufferClosed,
    Invalid,
}

impl Dependencies {
    pub(crate) fn new(kept: Vec<Kept>, lane_memory: &Uses, scratch: &Scratch, switch: GraphSwitch) -> Self {
        let mut uses = Uses::of([]);
        let mut modules: Vec<Arc<dyn Any + Send + Sync>> = Vec::new();
        let mut revisions: Vec<Arc<KeptRevision>> = Vec::new();
        for (object, access) in kept {
            if let Ok(memory) = object.clone().downcast::<Allocation>() {
                uses.add(memory, access);
            } else if let Ok(revision) = object.clone().downcast::<KeptRevision>() {
                if !revisions.iter().any(|known| known.is_of_same_thing(&revision)) {
                    revisions.push(revision);
                }
            } else if !modules.iter().any(|known| Arc::ptr_eq(known, &object)) {
                modules.push(object);
            }
        }
        let mut buffers = Vec::new();
        let mut written = Vec::new();
        let mut private = Vec::new();
        for (memory, access) in uses.iter() {
            if lane_memory.holders().any(|own| Arc::ptr_eq(own, memory)) {
                continue;
            }
            if !memory.is_users() || scratch.contains(memory) {
                private.push(memory.clone());
                continue;
            }
            // An array of another library is borrowed for just one launch, so its release means nothing.
            if !memory.is_borrowed() || memory.handles.any_open() {
                let releases = if memory.handles.any_open() { memory.handles.releases() } else { 0 };
                buffers.push((memory.clone(), releases));
            }
            if access == Access::Write {
                written.push(memory.clone());
            }
        }
        Self { uses, modules, revisions, buffers, written, private, foreign: ForeignMemory::default(), switch }
    }

    /// If there is foreign memory, the context must be current.
    pub(crate) fn validity(&self) -> Result<Validity> {
        let is_outdated = !self.revisions.iter().all(|revision| revision.is_current());
        if is_outdated || self.switch.is_discarded() || !self.foreign.is_intact()? {
            return Ok(Validity::Invalid);
        }
        if self.buffers.iter().any(|(memory, releases)| memory.handles.releases() != *releases) {
            return Ok(Validity::BufferClosed);
        }
        Ok(Validity::Valid)
    }

    /// From now on, only a further release counts as closing a buffer.
    pub(crate) fn accept_closed_buffers(&mut self) {
        for (memory, releases) in &mut self.buffers {
            *releases = memory.handles.releases();
        }
    }

    pub(crate) fn writes_users_memory(&self) -> bool {
        !self.written.is_empty()
    }

    /// Whether a replay would have to wait for another lane's body.
    pub(crate) fn must_wait_for_turn(&self) -> bool {
        !self.written.iter().all(|memory| memory.is_turn_free())
    }
}

pub(crate) struct Graph {
    core: Arc<Core>,
    exec: RawGraphExec,
    pub(crate) dependencies: Dependencies,
    count: Option<Count>,
}

impl Graph {
    /// The stream's context must be current.
    pub(crate) fn new(captured: RawGraph, dependencies: Dependencies, stream: &Timeline) -> Result<Self> {
        let exec = captured.instantiate()?;
        let graph = Self { core: stream.core.clone(), exec, dependencies, count: Some(Counter::Graphs.hold(1)) };
        exec.upload(stream.raw)?;
        Ok(graph)
    }

    /// The stream's context must be current.
    pub(crate) fn replay(&self, stream: &Arc<Timeline>) -> Result<()> {
        // SAFETY: the graph holds our objects that it uses, and the noted uses hold their memory after that.
        // Other libraries' objects are the body's word, which `validity` checks as far as it can.
        let launch = || Ok(unsafe { self.exec.launch(stream.raw) }?);
        ordering::submit(stream, &self.dependencies.uses, launch).map(drop)
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        let exec = self.exec;
        let held = (self.count.take(), std::mem::take(&mut self.dependencies.modules));
        // SAFETY: this value owned it.
        self.core.destroy_later(JobKind::Polling, "destroying a graph", held, move || unsafe { exec.destroy() });
    }
}
