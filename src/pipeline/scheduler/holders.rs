//! Which threads hold leases, so that a thread which waits for its own lanes gets an error and does not hang.
//!
//! A lease can be handed to another thread, which then ends it, so holding one proves no deadlock. Hence a wait is
//! refused only after `PATIENCE`, and never once this pipeline's leases have been seen to change threads. The lease of
//! an event loop's task is different: wherever it is used, it cannot end while that loop is blocked.

use crate::base::process;
use crate::error::{Result, bail};
use parking_lot::Mutex;
use std::time::Duration;

pub(crate) const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
struct Holder {
    thread: usize,
    is_task: bool,
}

struct State {
    by_lane: Vec<Option<Holder>>,
    /// Threads that hold a lease and wait for a lane.
    blocked: Vec<usize>,
    leases_change_threads: bool,
}

pub(crate) struct Holders(Mutex<State>);

/// Says that this thread is waiting, until it is dropped.
pub(crate) struct Blocked<'a>(&'a Holders);

impl Holders {
    pub(crate) fn new(lanes: usize) -> Self {
        Self(Mutex::new(State { by_lane: vec![None; lanes], blocked: Vec::new(), leases_change_threads: false }))
    }

    pub(crate) fn add(&self, lane: usize) {
        self.0.lock().by_lane[lane] = Some(Holder { thread: process::thread_number(), is_task: false });
    }

    #[cfg(feature = "ffi")]
    pub(crate) fn tie_to_event_loop(&self, lane: usize) {
        self.0.lock().by_lane[lane] = Some(Holder { thread: process::thread_number(), is_task: true });
    }

    pub(crate) fn note_change_of_thread(&self) {
        self.0.lock().leases_change_threads = true;
    }

    pub(crate) fn remove(&self, lane: usize) {
        self.0.lock().by_lane[lane] = None;
    }

    pub(crate) fn count(&self) -> usize {
        self.0.lock().by_lane.iter().flatten().count()
    }

    /// There is none if this thread holds no lease, and so cannot be in its own way.
    pub(crate) fn block_this_thread(&self) -> Option<Blocked<'_>> {
        let thread = process::thread_number();
        let mut state = self.0.lock();
        if state.by_lane.iter().flatten().all(|holder| holder.thread != thread) {
            return None;
        }
        state.blocked.push(thread);
        Some(Blocked(self))
    }
}

impl Blocked<'_> {
    /// Fails if every lane that would do is leased to a thread that is itself waiting.
    pub(crate) fn check(&self, only_lane: Option<usize>) -> Result<()> {
        let state = self.0.0.lock();
        let is_stuck = |holder: &Option<Holder>| {
            holder.is_some_and(|holder| {
                state.blocked.contains(&holder.thread) && (holder.is_task || !state.leases_change_threads)
            })
        };
        let lanes = only_lane.map_or(&state.by_lane[..], |index| &state.by_lane[index..=index]);
        if lanes.iter().all(is_stuck) {
            bail!(
                WrongThread,
                "this call would wait for ever, since the lanes that it needs are leased to this thread, to its event \
                 loop's tasks, or to threads that wait as well: end the leases first, await the call, or make it on \
                 another thread (in Python, through asyncio.to_thread)"
            );
        }
        Ok(())
    }
}

impl Drop for Blocked<'_> {
    fn drop(&mut self) {
        let thread = process::thread_number();
        let blocked = &mut self.0.0.lock().blocked;
        if let Some(place) = blocked.iter().position(|&other| other == thread) {
            blocked.swap_remove(place);
        }
    }
}
