//! What the machine keeps for each stream and event.

use super::Handle;
use super::races::Clock;
use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    NonBlocking,
    /// It and the legacy stream wait for each other.
    Blocking,
    /// A thread's default stream, which is blocking too.
    PerThread(usize),
    Legacy,
}

pub(crate) struct Stream {
    pub(crate) context: Handle,
    pub(crate) role: Role,
    pub(crate) priority: i32,
    pub(crate) queue: usize,
    /// Its latest operation.
    pub(crate) clock: Clock,
    pub(super) capture: Option<Place>,
}

#[derive(Clone, Default)]
pub(crate) struct Event {
    pub(crate) context: Handle,
    pub(crate) timing: bool,
    pub(crate) clock: Clock,
    pub(crate) time: Option<Arc<OnceLock<Instant>>>,
    pub(super) capture: Option<Place>,
}

/// Where a stream or an event stands in a capture.
#[derive(Clone)]
pub(super) struct Place {
    pub(super) origin: Handle,
    pub(super) id: usize,
    /// The nodes that it follows.
    pub(super) after: BTreeSet<usize>,
}
