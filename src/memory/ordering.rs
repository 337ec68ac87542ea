//! Enqueues work after whatever other streams have done to the memory that it uses.
//!
//! Lock order: the gates of an operation's allocations, by address; then one history, or one timeline's marks.
//! No one waits for the GPU while holding any of them, short of a launch into a full queue.

use super::gate::Pass;
use super::{Allocation, Handle, turns};
use crate::base::slot::Borrowed;
use crate::error::Result;
use crate::stream::{Kind, Mode, Timeline, capture};
use smallvec::SmallVec;
use std::borrow::Borrow;
use std::sync::Arc;

/// The allocations that one operation uses, and whether it writes each: in lock order, and each once.
pub(crate) struct Uses<M = Arc<Allocation>>(SmallVec<[(M, bool); 4]>);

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
    pub(crate) fn of<const N: usize>(uses: [(M, bool); N]) -> Self {
        let mut all = Self(SmallVec::new());
        uses.into_iter().for_each(|(memory, write)| all.add(memory, write));
        all
    }

    #[inline]
    pub(crate) fn add(&mut self, memory: M, write: bool) {
        match self.0.binary_search_by_key(&Arc::as_ptr(memory.borrow()), |used| Arc::as_ptr(used.0.borrow())) {
            Ok(index) => self.0[index].1 |= write,
            Err(index) => self.0.insert(index, (memory, write)),
        }
    }

    #[inline]
    pub(crate) fn holders(&self) -> impl Iterator<Item = &M> {
        self.0.iter().map(|(memory, _)| memory)
    }

    #[inline]
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&Arc<Allocation>, bool)> {
        self.0.iter().map(|(memory, write)| (memory.borrow(), *write))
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
        return Err(capture::wrong_stream(stream));
    }
    let mode = order(stream, uses, false, work)?;
    capture::note_work(stream);
    Ok(mode)
}

/// Notes that another library uses memory on `stream`. The stream's context must be current.
pub(super) fn declare(stream: &Arc<Timeline>, uses: &Uses<impl Holder>) -> Result<()> {
    order(stream, uses, stream.is_durable(), || Ok(())).map(drop)
}

#[inline]
fn order(
    stream: &Arc<Timeline>,
    uses: &Uses<impl Holder>,
    declared: bool,
    work: impl FnOnce() -> Result<()>,
) -> Result<Mode> {
    let mode = stream.admit()?;
    match mode {
        Mode::Run => {
            if stream.kind == Kind::Lane {
                for (memory, _) in uses.iter().filter(|(memory, write)| *write && memory.is_users()) {
                    turns::take(memory)?;
                }
            }
            let mut passes = SmallVec::<[(Pass, bool); 4]>::new();
            for (memory, write) in uses.iter() {
                let mut pass = memory.gate.pass(write);
                pass.after(write, Some(stream.id), |other, point| stream.follow(other, point))?;
                passes.push((pass, write));
            }
            // Work that fails half way may have enqueued something, so the use is noted either way.
            let enqueued = stream.enqueue(work);
            let (point, marked) = stream.advance();
            for (pass, write) in &mut passes {
                pass.history(|history| history.add(stream, point, *write, declared));
            }
            if !stream.core.is_primary() {
                let visited = uses.iter().filter(|(memory, _)| !Arc::ptr_eq(&memory.context.core, &stream.core));
                visited.for_each(|(memory, _)| memory.forget_later(stream, point));
            }
            enqueued.and(marked)?;
        }
        Mode::OwnCapture => {
            work()?;
            capture::keep(stream, uses.iter().map(|(memory, write)| (memory.clone() as _, write)));
        }
        // Another library's graph cannot wait for our events, and we never learn when it is replayed.
        Mode::ForeignCapture => {
            for (memory, write) in uses.iter() {
                Pass::Brief(&memory.gate).after(write, Some(stream.id), Timeline::wait_for)?;
            }
            work()?;
        }
    }
    Ok(mode)
}
