//! A driver context, and the one way in which the SDK's own calls make it current.

use super::reclaim;
use crate::base::{process, report, stats::Count, stats::Counter};
use crate::driver::{Failure, code, context::RawContext, stream::RawStream};
use crate::error::{CudaError, Result, bail};
use once_cell::sync::OnceCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{fmt, marker::PhantomData};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Origin {
    Primary,
    Created,
    Borrowed,
}

/// How messages refer to a context.
#[derive(Clone, Copy)]
pub(crate) struct Name {
    pub(crate) id: u64,
    pub(crate) device: i32,
    pub(crate) origin: Origin,
    address: usize,
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let origin = match self.origin {
            Origin::Primary => "primary",
            Origin::Created => "created",
            Origin::Borrowed => "borrowed",
        };
        write!(f, "{origin} context {:#x} on device {}", self.address, self.device)
    }
}

pub(crate) struct Core {
    pub(crate) raw: RawContext,
    pub(crate) name: Name,
    lost: AtomicBool,
    spare_stream: OnceCell<RawStream>,
    count: Option<Count>,
}

impl Core {
    pub(super) fn new(raw: RawContext, id: u64, device: i32, origin: Origin) -> Self {
        let name = Name { id, device, origin, address: raw.address() };
        let count = (origin != Origin::Primary).then(|| Counter::Contexts.hold(1));
        Self { raw, name, lost: AtomicBool::new(false), spare_stream: OnceCell::new(), count }
    }

    /// Fails unless this context's handles are still good. Another library can reset it at any time, and asking
    /// costs 16 ns, so nothing is cached but a loss.
    #[inline]
    pub(crate) fn check(&self) -> Result<()> {
        process::check()?;
        if !self.lost.load(Relaxed) {
            match self.raw.id() {
                Ok(id) if id == self.name.id => return Ok(()),
                Ok(_) | Err(Failure { code: code::CONTEXT_IS_DESTROYED | code::INVALID_CONTEXT, .. }) => {}
                Err(failure) => return Err(failure.into()),
            }
            self.lost.store(true, Relaxed);
        }
        bail!(
            ContextLost,
            "the {} was reset or destroyed by another library: open it again and make new objects",
            self.name
        )
    }

    /// Whether it stays open whatever refers to it.
    #[inline]
    pub(crate) fn is_primary(&self) -> bool {
        self.name.origin == Origin::Primary
    }

    pub(crate) fn is_known_lost(&self) -> bool {
        self.lost.load(Relaxed)
    }

    /// Makes the context current until the result is dropped.
    #[inline]
    pub(crate) fn activate(&self) -> Result<Active> {
        self.check()?;
        Active::new(self.raw)
    }

    /// Fails, naming both, unless `other` is this context.
    #[inline]
    pub(crate) fn require_same(
        &self,
        this: &(impl fmt::Display + ?Sized),
        other: &Self,
        that: impl FnOnce() -> String,
    ) -> Result<()> {
        if self.name.id == other.name.id {
            return Ok(());
        }
        // After a reset the old context and the new have one address, and the loss is the real cause.
        self.check().and(other.check())?;
        let that = that();
        let theirs = other.name;
        let ours = self.name;
        bail!(WrongContext, "{that} belongs to the {theirs}, but {this} to the {ours}: make both in one context")
    }

    /// A stream that never runs anything slow, for frees and probes. The context must be current.
    pub(crate) fn spare_stream(&self, _: &Active) -> Result<RawStream> {
        Ok(*self.spare_stream.get_or_try_init(|| RawStream::create(0))?)
    }

    /// Asks the driver, which may know of a fault that no call has met yet.
    pub(crate) fn probe(&self) -> Result<()> {
        let active = self.activate()?;
        self.spare_stream(&active)?.is_done()?;
        Ok(())
    }

    /// Runs one step of a destructor in this context. See Note [Failures in destructors].
    pub(crate) fn clean_up(&self, what: &str, mut step: impl FnMut() -> Result<(), Failure>) -> bool {
        let step = || {
            let _active = self.activate()?;
            step().map_err(CudaError::from)
        };
        report::clean_up(what, step).is_some()
    }

    /// Has a driver object destroyed in the background, and keeps `held` until then.
    pub(crate) fn destroy_later(
        self: &Arc<Self>,
        kind: reclaim::JobKind,
        what: &'static str,
        held: impl Send + 'static,
        mut destroy: impl FnMut() -> Result<(), Failure> + Send + 'static,
    ) {
        let core = self.clone();
        reclaim::once(kind, move || {
            core.clean_up(what, &mut destroy);
            drop(held);
        });
    }
}

impl Drop for Core {
    fn drop(&mut self) {
        let raw = self.raw;
        let name = self.name;
        let count = self.count.take();
        let spare = self.spare_stream.take();
        if self.is_known_lost() || (name.origin != Origin::Created && spare.is_none()) {
            return;
        }
        reclaim::once(reclaim::JobKind::Blocking, move || {
            // This stand-in owns nothing, so its own drop does nothing.
            let core = Self::new(raw, name.id, name.device, Origin::Primary);
            if let Some(stream) = spare {
                // SAFETY: the context owned this stream, and its last user is gone.
                core.clean_up("destroying a stream", || unsafe { stream.destroy() });
            }
            if name.origin == Origin::Created {
                // SAFETY: the SDK created this context, and its last user is gone.
                report::clean_up("destroying a context", || core.check().and_then(|()| Ok(unsafe { raw.destroy() }?)));
            }
            drop(count);
        });
    }
}

/// Proof that a context is current on this thread. No user code runs while it is the innermost change.
pub(crate) struct Active {
    pushed: bool,
    on_this_thread: PhantomData<*const ()>,
}

impl Active {
    /// Pushing contends between threads, so it is done only when the context differs.
    #[inline]
    pub(super) fn new(raw: RawContext) -> Result<Self> {
        let pushed = RawContext::current()? != Some(raw);
        if pushed {
            raw.push()?;
        }
        Ok(Self { pushed, on_this_thread: PhantomData })
    }
}

impl Drop for Active {
    #[inline]
    fn drop(&mut self) {
        if self.pushed {
            restoring(RawContext::pop);
        }
    }
}

/// Makes one of the calls that put a thread's context back.
#[inline]
pub(super) fn restoring<T>(call: impl Fn() -> Result<T, Failure>) -> Option<T> {
    #[cold]
    fn again<T>(failure: Failure, call: impl Fn() -> Result<T, Failure>) -> Option<T> {
        const WHAT: &str = "restoring the thread's context";
        report::note(WHAT, &failure.into());
        report::clean_up(WHAT, || Ok(call()?))
    }
    call().map_or_else(|failure| again(failure, &call), Some)
}
