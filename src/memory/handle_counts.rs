//! How many of a user's buffers hold an allocation. Graphs hold memory too, and learn from this that the user has let go.

use std::sync::atomic::{AtomicUsize, Ordering::*};

#[derive(Default)]
pub(crate) struct HandleCounts {
    pub(super) open: AtomicUsize,
    pub(super) releases: AtomicUsize,
}

impl HandleCounts {
    pub(crate) fn any_open(&self) -> bool {
        self.open.load(Acquire) > 0
    }

    /// It rises when the buffer that was allocated is closed, and when the last view is. Other views come and go.
    pub(crate) fn releases(&self) -> usize {
        self.releases.load(Acquire)
    }
}
