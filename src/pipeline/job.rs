//! A checked request in the queue, and the way back to its caller.

use super::metrics::Arrival;
use super::planner::Extent;
use super::queue::{Fit, Packable};
use super::request::{Output, Request};
use crate::base::{process, report};
use crate::error::Result;
use futures_channel::oneshot;
use std::panic::{AssertUnwindSafe, catch_unwind};

pub(super) type Outcome = Result<Vec<Output>>;

/// Dropping it unanswered tells the caller that the scheduler has failed.
pub(super) struct Reply {
    pub(super) arrival: Arrival,
    sender: oneshot::Sender<Outcome>,
}

impl Reply {
    pub(super) fn new(arrival: Arrival) -> (Self, oneshot::Receiver<Outcome>) {
        let (sender, receiver) = oneshot::channel();
        (Self { arrival, sender }, receiver)
    }

    pub(super) fn goes_to(&self, receiver: &oneshot::Receiver<Outcome>) -> bool {
        self.sender.is_connected_to(receiver)
    }

    pub(super) fn send(self, outcome: Outcome) {
        if process::abandoned() {
            // A waker can call into a runtime that is shutting down.
            return std::mem::forget(self);
        }
        // Sending calls the caller's waker, which must not take the rest of the pack down with it.
        if catch_unwind(AssertUnwindSafe(|| self.sender.send(outcome))).is_err() {
            report::warn("a panic while waking a pipeline's caller".into());
        }
    }
}

pub(super) struct Job {
    /// It has one input for each declared one, in their order.
    pub(super) request: Request<'static>,
    pub(super) extent: Extent,
    pub(super) reply: Reply,
}

pub(super) struct Load {
    /// The first job's, with the rows of all.
    extent: Extent,
    requests: usize,
}

impl Packable for Job {
    type Load = Load;

    fn load(&self) -> Load {
        Load { extent: self.extent.clone(), requests: self.request.slots() }
    }

    fn add_to(&self, load: &mut Load) -> Fit {
        let capacity = load.extent.capacity;
        if load.requests >= capacity.requests {
            return Fit::Full;
        }
        let has_room = load.extent.rows + self.extent.rows <= capacity.rows
            && load.requests + self.request.slots() <= capacity.requests;
        if self.extent.sizes != load.extent.sizes || !has_room {
            return Fit::Misfit;
        }
        load.extent.rows += self.extent.rows;
        load.requests += self.request.slots();
        Fit::Added
    }

    fn is_half_full(load: &Load) -> bool {
        2 * load.extent.rows >= load.extent.capacity.rows
    }
}
