//! Lets threads that come back from the core take the GIL one after another, without sleeping on it.
//!
//! A thread that finds the GIL held sleeps, and waking it takes longer than a small request does. Yet a thread that
//! serves requests holds the GIL for only microseconds between them. So whoever comes back says for how long it expects
//! to stay, and the next remains on the CPU until then, or until that one has left again.
//!
//! A turn also covers the wait for the GIL. If newcomers could take it from a thread that is waking, that one would
//! sleep again, every release would have a sleeper to wake, and soon all would be asleep.
//!
//! This is only a hint: the GIL alone keeps threads apart. All times are in nanoseconds.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use pyo3::Python;

/// A thread that last stayed for longer than this loses little by sleeping, so it does not wait for a turn.
const LONGEST_STAY: u64 = 50_000;
const LONGEST_WAIT: u64 = 1_000_000;
/// After this a waiter offers its core, which the GIL's holder may need.
const LONGEST_SPIN: u64 = 5_000;
const TIME_TO_WAKE: u64 = 200_000;
const MARGIN: u64 = 10_000;

/// When the present turn lapses.
static TAKEN_UNTIL: AtomicU64 = AtomicU64::new(0);

thread_local! {
    /// When this thread's latest turn began, and when it was to lapse.
    static TURN: Cell<(u64, u64)> = const { Cell::new((0, 0)) };
}

/// `Instant` does not fit an atomic.
fn now() -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a live struct.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &raw mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// Ends this thread's turn, unless that has lapsed and another has begun. Returns its length, if it was short.
fn leave() -> Option<u64> {
    let (began, until) = TURN.get();
    _ = TAKEN_UNTIL.compare_exchange(until, 0, Relaxed, Relaxed);
    Some(now() - began).filter(|&stayed| stayed < LONGEST_STAY)
}

fn wait_for_turn() {
    let start = now();
    let mut time = start;
    while time - start < LONGEST_WAIT
        && TAKEN_UNTIL.fetch_update(Relaxed, Relaxed, |until| (until <= time).then_some(time + TIME_TO_WAKE)).is_err()
    {
        if time - start < LONGEST_SPIN {
            std::hint::spin_loop();
        } else {
            std::thread::yield_now();
        }
        time = now();
    }
}

/// Runs `work` without the GIL, and takes that back in turn.
pub fn without_gil<T: Send>(py: Python<'_>, work: impl FnOnce() -> T + Send) -> T {
    let (result, stayed) = py.detach(|| {
        let stayed = leave();
        let result = work();
        if stayed.is_some() {
            wait_for_turn();
        }
        (result, stayed)
    });
    let began = now();
    let until = began + MARGIN + stayed.map_or(0, |stayed| stayed + stayed / 2);
    TAKEN_UNTIL.store(until, Relaxed);
    TURN.set((began, until));
    result
}
