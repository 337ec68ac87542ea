//! Lanes take turns with a user's memory that they write.
//!
//! Each operation is ordered by itself, so two lanes that passed their requests through one scratch buffer would mix
//! them. A lane therefore keeps its turn from its first write until all of its request has been enqueued.

use super::allocation::{Allocation, NO_ONE};
use crate::base::{process, wait};
use crate::error::Result;
use std::cell::RefCell;
use std::sync::atomic::Ordering::*;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

/// After this long a lane goes ahead, and the user is told: two bodies may be waiting for each other.
const PATIENCE: Duration = Duration::from_secs(2);

/// A lane, among those of all pipelines.
#[derive(Clone, Copy)]
pub(crate) struct Writer {
    pub(crate) pipeline: usize,
    pub(crate) lane: usize,
}

struct Held {
    writer: Writer,
    memory: Vec<Weak<Allocation>>,
    shared_bytes: Option<usize>,
}

thread_local!(static HELD: RefCell<Option<Held>> = const { RefCell::new(None) });

/// Holds the turns that this thread takes from now on, until it is dropped.
pub(crate) struct Turns {
    outer: Option<Held>,
}

impl Turns {
    pub(crate) fn begin(writer: Writer) -> Self {
        Self { outer: HELD.replace(Some(Held { writer, memory: Vec::new(), shared_bytes: None })) }
    }

    /// The size of a buffer that another lane writes too, if there was one.
    pub(crate) fn end(self) -> Option<usize> {
        HELD.with_borrow(|held| held.as_ref()?.shared_bytes)
    }
}

impl Drop for Turns {
    fn drop(&mut self) {
        let Some(held) = HELD.replace(self.outer.take()) else { return };
        for memory in held.memory.iter().filter_map(Weak::upgrade) {
            memory.turn.thread.store(NO_ONE, Release);
        }
    }
}

/// Waits for this lane's turn, if this thread is enqueuing a request.
pub(super) fn take(memory: &Arc<Allocation>) -> Result<()> {
    let turn = &memory.turn;
    let this_thread = process::thread_number() + 1;
    if turn.thread.load(Relaxed) == this_thread {
        return Ok(());
    }
    let Ok(Some(writer)) = HELD.try_with(|held| held.borrow().as_ref().map(|held| held.writer)) else { return Ok(()) };
    let start = Instant::now();
    let mut is_taken = false;
    wait::until(|| {
        is_taken = turn.thread.compare_exchange(NO_ONE, this_thread, Acquire, Relaxed).is_ok();
        Ok(is_taken || start.elapsed() > PATIENCE)
    })?;
    let last_pipeline = turn.last_pipeline.swap(writer.pipeline, Relaxed);
    let last_lane = turn.last_lane.swap(writer.lane, Relaxed);
    HELD.with_borrow_mut(|held| {
        let Some(held) = held else { return };
        if is_taken {
            held.memory.push(Arc::downgrade(memory));
        }
        if !is_taken || (last_pipeline == writer.pipeline && last_lane != writer.lane) {
            held.shared_bytes = Some(memory.nbytes);
        }
    });
    Ok(())
}
