//! The part of a call that the pool's threads share: it tokenizes the call's groups, and queues them.

use super::texts::Tokenized;
use super::treatment::{Pieces, Treatment};
use crate::error::{Result, bail};
use crate::pipeline::{Admission, Feed, Pipeline, Receipt};
use once_cell::sync::OnceCell;
use smallvec::SmallVec;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::Waker;

/// Tokens in the queue.
pub(super) struct Queued {
    pub(super) piece: Tokenized,
    pub(super) receipt: Receipt,
}

pub(super) type QueuedGroup = Result<SmallVec<[Queued; 1]>>;

pub(super) struct Feeder {
    treatment: Arc<Treatment>,
    /// One for each device.
    feeds: SmallVec<[Feed; 1]>,
    /// Whether the queue took the call's first piece.
    admitted: OnceCell<Result<()>>,
    is_cancelled: AtomicBool,
}

impl Feeder {
    pub(super) fn new(treatment: Arc<Treatment>) -> Result<Self> {
        let feeds = treatment.engine.pipelines.iter().map(Pipeline::feed).collect::<Result<_>>()?;
        Ok(Self { treatment, feeds, admitted: OnceCell::new(), is_cancelled: AtomicBool::new(false) })
    }

    pub(super) fn cancel(&self) {
        self.is_cancelled.store(true, Relaxed);
    }

    /// Queues the pieces that `tokenize` makes, unless the call is cancelled. Their results wake `waker`.
    pub(super) fn queue(
        &self,
        tokenize: impl FnOnce(&Treatment) -> Result<Pieces>,
        admission: Admission,
        waker: Option<&Waker>,
    ) -> QueuedGroup {
        if self.is_cancelled.load(Relaxed) {
            bail!(Interrupted, "the call was cancelled");
        }
        let mut queued = SmallVec::new();
        for piece in tokenize(&self.treatment)? {
            queued.push(Queued { receipt: self.submit(&piece, admission, waker)?, piece });
        }
        Ok(queued)
    }

    /// Whichever piece is ready first stands for the call, so that the call is never refused because of its own others.
    fn submit(&self, piece: &Tokenized, admission: Admission, waker: Option<&Waker>) -> Result<Receipt> {
        let feed = self.treatment.engine.balancer.least_busy(&self.feeds, Feed::load);
        let mut first_receipt = None;
        let admit = || {
            first_receipt = Some(feed.submit(piece.request()?, Admission::Begun, waker)?);
            Ok(())
        };
        self.admitted.get_or_init(admit).clone()?;
        match first_receipt {
            Some(receipt) => Ok(receipt),
            None => feed.submit(piece.request()?, admission, waker),
        }
    }
}
