//! Which streams have used an allocation, and how far each must get before others may.

use crate::base::access::Access;
use crate::context::reclaim;
use crate::error::{CudaError, Result, bail};
use crate::stream::Timeline;
use smallvec::SmallVec;
use std::sync::Arc;

/// One stream's latest uses, as points on its timeline.
struct Entry {
    stream: Arc<Timeline>,
    /// 0 if it never wrote.
    wrote: u64,
    used: u64,
    /// Set while another library may still be enqueuing a declared use of this kind.
    declared: Option<Access>,
}

/// Where on its stream a use ends.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Extent {
    AtItsPoint,
    /// Another library may enqueue more of it.
    Open,
}

/// A point that must pass before a new use may begin.
pub(super) struct Dependency {
    pub(super) stream: Arc<Timeline>,
    point: u64,
    /// Whether it also includes all that is on the stream now.
    pub(super) open: bool,
}

impl Dependency {
    pub(super) fn at(stream: &Arc<Timeline>, point: u64) -> Self {
        Self { stream: stream.clone(), point, open: false }
    }

    /// Gives the point to wait for, or none if another library is capturing the stream and the extent is still open.
    fn settle(&mut self) -> Result<Option<u64>> {
        if self.open {
            let Some(tail) = self.stream.record_tail()? else { return Ok(None) };
            self.point = tail;
            self.open = false;
        }
        Ok(Some(self.point))
    }

    /// Has `wait` wait for it. Work in a context that is gone needs no waiting for.
    pub(super) fn wait_on(&mut self, wait: impl FnOnce(&Timeline, u64) -> Result<()>) -> Result<()> {
        let waited = self.settle().and_then(|point| match point {
            Some(point) => wait(&self.stream, point),
            None => bail!(
                Capturing,
                "the buffer has a declared use on stream {:#x}, which cannot be waited for while another library \
                 captures it: use the buffer before that capture or after it",
                self.stream.raw.address()
            ),
        });
        match waited {
            Err(CudaError::ContextLost(_)) => Ok(()),
            result => result,
        }
    }

    /// Whether its context has been found to be gone, and its work with it.
    pub(super) fn is_moot(&self) -> bool {
        self.stream.core.is_known_lost()
    }

    /// Polls it for a destructor. See Note [Failures in destructors].
    pub(super) fn has_passed(&mut self) -> bool {
        let mut poll = || match self.settle()? {
            Some(point) => self.stream.has_reached(point),
            None => {
                reclaim::note_held_by_capture();
                Ok(false)
            }
        };
        let answer = crate::base::report::clean_up("waiting to free memory", &mut poll);
        answer.unwrap_or_else(|| self.stream.core.check().is_err_and(|error| error.is_terminal()))
    }
}

pub(super) type Dependencies = SmallVec<[Dependency; 2]>;

/// At most one entry for each stream.
#[derive(Default)]
pub(super) struct History(SmallVec<[Entry; 2]>);

impl History {
    /// Whether no stream but the one with this id has used the allocation.
    #[inline]
    pub(super) fn is_only(&self, stream: Option<u64>) -> bool {
        self.0.iter().all(|entry| Some(entry.stream.id) == stream)
    }

    /// What a read, or a write, must wait for, leaving out the stream with the id `except`.
    #[inline]
    pub(super) fn dependencies(&self, access: Access, except: Option<u64>) -> Dependencies {
        let mut found = Dependencies::new();
        for entry in self.0.iter().filter(|entry| Some(entry.stream.id) != except) {
            let point = if access == Access::Write { entry.used } else { entry.wrote };
            let open = entry.declared.is_some_and(|declared| declared.max(access) == Access::Write);
            if open || !entry.stream.is_past(point) {
                found.push(Dependency { stream: entry.stream.clone(), point, open });
            }
        }
        found
    }

    /// Notes that `dependency`, an open one, has been given an end.
    pub(super) fn close(&mut self, dependency: &Dependency) {
        for entry in self.0.iter_mut().filter(|entry| entry.stream.id == dependency.stream.id) {
            entry.used = entry.used.max(dependency.point);
            if entry.declared == Some(Access::Write) {
                entry.wrote = entry.used;
            }
            // Readers need not wait again, but the next write, or the free, still covers what comes later.
            entry.declared = entry.declared.map(|_| Access::Read);
        }
    }

    /// Notes a use that has waited for its dependencies.
    #[inline]
    pub(super) fn add(&mut self, stream: &Arc<Timeline>, point: u64, access: Access, extent: Extent) {
        if access == Access::Write && !self.is_only(Some(stream.id)) {
            // Whoever waits for this write thereby waits for all that it waited for.
            self.0.retain(|entry| entry.stream.id == stream.id);
        }
        let index = match self.0.iter().position(|entry| entry.stream.id == stream.id) {
            Some(index) => index,
            None => {
                self.forget_finished();
                self.0.push(Entry { stream: stream.clone(), wrote: 0, used: 0, declared: None });
                self.0.len() - 1
            }
        };
        let entry = &mut self.0[index];
        entry.used = entry.used.max(point);
        if access == Access::Write {
            entry.wrote = entry.used;
        }
        if extent == Extent::Open {
            entry.declared = entry.declared.max(Some(access));
        }
    }

    pub(super) fn forget_finished(&mut self) {
        self.0.retain(|entry| entry.declared.is_some() || !entry.stream.is_past(entry.used));
    }

    /// Borrowed streams that have piled up as readers. Nothing else would ever ask whether they have finished.
    #[inline]
    pub(super) fn stale_readers(&self) -> Dependencies {
        if self.0.len() < 32 {
            return Dependencies::new();
        }
        self.dependencies(Access::Write, None)
            .into_iter()
            .filter(|reader| !reader.stream.is_durable())
            .take(2)
            .collect()
    }

    /// The only stream that may still be using the allocation, if there is just one or none but finished ones.
    #[inline]
    pub(super) fn sole_stream(&self) -> Option<&Arc<Timeline>> {
        let last = &self.0.last()?.stream;
        self.dependencies(Access::Write, Some(last.id)).is_empty().then_some(last)
    }
}

/// Drops `value` in the background, once the GPU has finished with the memory that has this history.
pub(super) fn drop_when_unused(history: &History, value: impl Send + 'static) {
    let mut pending = history.dependencies(Access::Write, None);
    reclaim::poll(reclaim::JobKind::Polling, move || {
        let _held = &value;
        pending.retain(|dependency| !dependency.has_passed());
        pending.is_empty()
    });
}
