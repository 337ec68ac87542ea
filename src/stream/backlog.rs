//! The uploads that a stream has yet to run, each of which holds pinned memory.

use std::collections::VecDeque;

/// The most staging that one stream's uploads may hold.
const MAX_BYTES: usize = 64 << 20;

#[derive(Default)]
pub(crate) struct UploadBacklog {
    /// The point on the stream and the size of each, oldest first.
    pending: VecDeque<(u64, usize)>,
    total_bytes: usize,
}

impl UploadBacklog {
    pub(crate) fn add(&mut self, point: u64, nbytes: usize) {
        self.pending.push_back((point, nbytes));
        self.total_bytes += nbytes;
    }

    /// The point that must pass before there is room for `nbytes` more. There is none if there is room now.
    pub(crate) fn obstacle(&mut self, nbytes: usize, has_passed: impl Fn(u64) -> bool) -> Option<u64> {
        while let Some((_, freed)) = self.pending.pop_front_if(|(point, _)| has_passed(*point)) {
            self.total_bytes -= freed;
        }
        let (oldest, _) = self.pending.front()?;
        (self.total_bytes + nbytes > MAX_BYTES).then_some(*oldest)
    }
}
