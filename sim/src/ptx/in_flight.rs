//! A block's asynchronous copies that have started and have not landed.

use std::collections::VecDeque;

pub(super) struct SmallCopy {
    pub(super) target: u64,
    pub(super) size: usize,
    pub(super) bytes: [u8; 16],
}

/// One thread's copies, oldest first, each with the number of its group.
#[derive(Default)]
pub(super) struct CopyGroups {
    copies: VecDeque<(u64, SmallCopy)>,
    committed: u64,
}

impl CopyGroups {
    pub(super) fn start(&mut self, copy: SmallCopy) {
        self.copies.push_back((self.committed, copy));
    }

    pub(super) fn commit(&mut self) {
        self.committed += 1;
    }

    /// Takes the oldest copy, if it was committed before the `newest` groups.
    pub(super) fn finish_one(&mut self, newest: u64) -> Option<SmallCopy> {
        let limit = self.committed.saturating_sub(newest);
        self.copies.pop_front_if(|(group, _)| *group < limit).map(|(_, copy)| copy)
    }
}

#[derive(Default)]
pub(super) struct InFlight {
    threads: Vec<CopyGroups>,
}

impl InFlight {
    pub(super) fn of(&mut self, thread: usize) -> &mut CopyGroups {
        if self.threads.len() <= thread {
            self.threads.resize_with(thread + 1, CopyGroups::default);
        }
        &mut self.threads[thread]
    }
}
