//! Enqueues work after whatever other streams have done to the memory that it uses.
//!
//! Lock order: the history locks of an operation's allocations, by address; then one history, or a timeline's events.
//! No one waits for the GPU while holding any of them, short of a launch into a full queue.

use super::history::Extent;
use super::history_lock::HistoryGuard;
use super::{Allocation, Handle, turns};
use crate::base::access::Access;
use crate::base::slot::Borrowed;
use crate::error::Result;
use crate::stream::{Kind, Mode, Timeline, capture};
use smallvec::SmallVec;
use std::borrow::Borrow;
use std::sync::Arc;

/// The allocations that one operation uses, and how it uses each: in lock order, and each once.
pub(crate) struct Uses<M = Arc<Allocation>>(SmallVec<[(M, Access); 4]>);

/// Whatever keeps an allocation alive.
pub(crate) trait Holder: Borrow<Arc<Allocation>> {}
impl<M: Borrow<Arc<Allocation>>> Holder for M {}

impl Borrow<Arc<Allocation>> for Borrowed<'_, Handle> {
    #[inline]
    fn borrow(&self) -> &Arc<Allocation> {
        &self.memory
    }
}

impl<M: Holder> Uses<M> {
    #[inline]
    pub(crate) fn of<const N: usize>(uses: [(M, Access); N]) -> Self {
        let mut all = Self(SmallVec::new());
        for (memory, access) in uses {
            all.add(memory, access);
        }
        all
    }

    #[inline]
    pub(crate) fn add(&mut self, memory: M, access: Access) {
        match self.0.binary_search_by_key(&Arc::as_ptr(memory.borrow()), |used| Arc::as_ptr(used.0.borrow())) {
            Ok(index) => self.0[index].1 = self.0[index].1.max(access),
            Err(index) => self.0.insert(index, (memory, access)),
        }
    }

    #[inline]
    pub(crate) fn holders(&self) -> impl Iterator<Item = &M> {
        self.0.iter().map(|(memory, _)| memory)
    }

    #[inline]
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&Arc<Allocation>, Access)> {
        self.0.iter().map(|(memory, access)| (memory.borrow(), *access))
    }
}

/// Has `work` enqueue one operation on `stream`, in order. The stream's context must be current.
///
/// Under capture the operation does not run, so it is not noted: each replay of the graph is.
#[inline]
pub(crate) fn submit(
    stream: &Arc<Timeline>,
    uses: &Uses<impl Holder>,
    work: impl FnOnce() -> Result<()>,
) -> Result<Mode> {
    if !uses.iter().all(|(memory, _)| memory.allows(stream)) {
        return Err(stream.wrong_stream());
    }
    let mode = order(stream, uses, Extent::AtItsPoint, work)?;
    capture::note_work(stream.id);
    Ok(mode)
}

/// Notes that another library uses memory on `stream`. The stream's context must be current.
pub(super) fn declare(stream: &Arc<Timeline>, uses: &Uses<impl Holder>) -> Result<()> {
    let extent = if stream.is_durable() { Extent::Open } else { Extent::AtItsPoint };
    order(stream, uses, extent, || Ok(())).map(drop)
}

#[inline]
fn order(
    stream: &Arc<Timeline>,
    uses: &Uses<impl Holder>,
    extent: Extent,
    work: impl FnOnce() -> Result<()>,
) -> Result<Mode> {
    let mode = stream.admit()?;
    match mode {
        Mode::Run => {
            if stream.kind == Kind::Lane {
                for (memory, _) in uses.iter().filter(|(memory, access)| *access == Access::Write && memory.is_users())
                {
                    turns::take(memory)?;
                }
            }
            let mut guards = SmallVec::<[(HistoryGuard, Access); 4]>::new();
            for (memory, access) in uses.iter() {
                let mut guard = memory.history.lock(access);
                guard.after(access, Some(stream.id), |other, point| stream.follow(other, point))?;
                guards.push((guard, access));
            }
            // Work that fails half way may have enqueued something, so the use is noted either way.
            let enqueued = stream.enqueue(work);
            let (point, recorded) = stream.advance();
            for (guard, access) in &mut guards {
                guard.history(|history| history.add(stream, point, *access, extent));
            }
            if !stream.core.is_primary() {
                for (memory, _) in uses.iter() {
                    if !Arc::ptr_eq(&memory.context.core, &stream.core) {
                        memory.forget_later(stream, point);
                    }
                }
            }
            enqueued.and(recorded)?;
        }
        Mode::OwnCapture => {
            work()?;
            capture::keep(stream.id, uses.iter().map(|(memory, access)| (memory.clone() as _, access)));
        }
        // Another library's graph cannot wait for our events, and we never learn when it is replayed.
        Mode::ForeignCapture => {
            for (memory, access) in uses.iter() {
                HistoryGuard::Unheld(&memory.history).after(access, Some(stream.id), Timeline::wait_for)?;
            }
            work()?;
        }
    }
    Ok(mode)
}
