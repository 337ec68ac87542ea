//! A block's asynchronous copies that have started and have not landed.

use std::collections::{BTreeMap, VecDeque};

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
    finished: u64,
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
        let (_, copy) = self.copies.pop_front_if(|(group, _)| *group < limit)?;
        self.finished += 1;
        Some(copy)
    }

    /// How many copies the thread has ever started.
    pub(super) fn started(&self) -> u64 {
        self.finished + self.copies.len() as u64
    }

    /// Takes the oldest copy, if it is among the first `count` that the thread started.
    pub(super) fn finish_among_first(&mut self, count: u64) -> Option<SmallCopy> {
        let (_, copy) = self.copies.pop_front_if(|_| self.finished < count)?;
        self.finished += 1;
        Some(copy)
    }
}

/// What an `mbarrier` is told of when it lands.
pub(super) enum Awaited {
    /// The first `count` small copies of a thread, which make one arrival.
    SmallCopies {
        thread: usize,
        count: u64,
    },
    Bulk {
        target: u64,
        bytes: Vec<u8>,
    },
}

#[derive(Default)]
pub(super) struct InFlight {
    threads: Vec<CopyGroups>,
    /// By the address of the `mbarrier`.
    pub(super) awaited: BTreeMap<u64, Vec<Awaited>>,
}

impl InFlight {
    pub(super) fn of(&mut self, thread: usize) -> &mut CopyGroups {
        if self.threads.len() <= thread {
            self.threads.resize_with(thread + 1, CopyGroups::default);
        }
        &mut self.threads[thread]
    }
}
