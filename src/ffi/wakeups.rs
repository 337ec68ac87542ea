//! Polling UniFFI's futures without calling back into the language that awaits them.
//!
//! One thread wakes every caller of a pack. A callback into the JVM would cost it microseconds for each, while the GPU
//! waits for the next pack. So a wake-up only queues a number, and a thread of the JVM's own takes many at a time.

use super::Address;
use crate::base::wait;
use parking_lot::Mutex;
use std::cell::Cell;
use std::sync::LazyLock;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;
use uniffi::{RustFutureContinuationCallback, RustFuturePoll};

/// A cancelled future is never woken, so the taker goes back this often to see whether anyone still waits.
const LONGEST_WAIT: Duration = Duration::from_millis(250);

type PollFunction = unsafe extern "C" fn(future: u64, callback: RustFutureContinuationCallback, token: u64);

static WAKEUPS: LazyLock<(Sender<u64>, Mutex<Receiver<u64>>)> = LazyLock::new(|| {
    let (sender, receiver) = mpsc::channel();
    (sender, Mutex::new(receiver))
});

// UniFFI says that a future is ready from within its poll, and so on the polling thread.
thread_local!(static LAST_READY: Cell<Option<u64>> = const { Cell::new(None) });

extern "C" fn answer_poll(token: u64, answer: RustFuturePoll) {
    match answer {
        RustFuturePoll::Ready => LAST_READY.set(Some(token)),
        RustFuturePoll::Wake => _ = WAKEUPS.0.send(token),
    }
}

pub fn poll_future(poll: Address, future: i64, token: i64) -> bool {
    LAST_READY.set(None);
    // SAFETY: Only generated code calls this, with one of UniFFI's poll functions and a live future of that type.
    unsafe { std::mem::transmute::<Address, PollFunction>(poll)(future as u64, answer_poll, token as u64) };
    LAST_READY.get() == Some(token as u64)
}

pub fn take_wakeups(out: &mut [u8]) -> usize {
    let receiver = WAKEUPS.1.lock();
    let first = Cell::new(None);
    // Waking this thread from sleep would add to the latency of a lone request.
    wait::briefly(|| {
        first.set(receiver.try_recv().ok());
        first.get().is_some()
    });
    let first = first.get().or_else(|| receiver.recv_timeout(LONGEST_WAIT).ok());

    let mut count = 0;
    for (place, token) in out.as_chunks_mut().0.iter_mut().zip(first.into_iter().chain(receiver.try_iter())) {
        *place = token.to_ne_bytes();
        count += 1;
    }
    count
}
