//! How a thread waits, so that an interpreter's lock is let go meanwhile and Ctrl-C gets through.

use super::process;
use crate::error::{Result, bail};
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

/// How long a wait stays on the CPU before it starts to sleep.
const BUSY: Duration = Duration::from_millis(2);
const LONGEST_NAP: Duration = Duration::from_millis(1);
const INTERRUPT_PERIOD: Duration = Duration::from_millis(20);
/// Nothing wakes a sleeper once exit has begun, so it looks for itself this often.
const EXIT_CHECK_PERIOD: Duration = Duration::from_secs(1);

/// What a language's runtime needs from a thread that waits.
#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "ffi"), allow(dead_code))]
pub struct WaitHooks {
    /// Calls its argument once, on this thread, without the interpreter's lock. The lock may not be held at all.
    pub detach: fn(&mut dyn FnMut()),
    /// Whether this thread's waits can be interrupted.
    pub interruptible: fn() -> bool,
    /// Whether to give up waiting. It is asked every 20 ms on an interruptible thread, from inside `detach`.
    pub interrupted: fn() -> bool,
}

pub(crate) static HOOKS: OnceLock<WaitHooks> = OnceLock::new();

/// Whether the callers' language has an interpreter's lock.
pub(crate) fn is_in_interpreter() -> bool {
    HOOKS.get().is_some()
}

/// Runs something that may block.
pub(crate) fn detached<T>(work: impl FnOnce() -> T) -> T {
    let Some(hooks) = HOOKS.get() else { return work() };
    let mut work = Some(work);
    let mut result = None;
    (hooks.detach)(&mut || result = work.take().map(|work| work()));
    result.expect("the detach hook calls its argument once")
}

fn interruptible() -> bool {
    HOOKS.get().is_some_and(|hooks| (hooks.interruptible)())
}

/// How long this thread may put off signals' handlers. Only a thread that can be interrupted has a limit.
pub(crate) fn time_before_interrupts() -> Option<Duration> {
    interruptible().then_some(INTERRUPT_PERIOD / 2)
}

/// Asks for interrupts, though not too often: asking can mean waiting for the interpreter's lock.
struct Interrupts(Instant);

impl Interrupts {
    fn check(&mut self) -> Result<()> {
        if self.0.elapsed() >= INTERRUPT_PERIOD {
            if HOOKS.get().is_some_and(|hooks| (hooks.interruptible)() && (hooks.interrupted)()) {
                bail!(Interrupted, "the wait was interrupted; the work that it waited for goes on");
            }
            self.0 = Instant::now();
        }
        Ok(())
    }
}

/// Pauses between two polls of something that last made progress at `since`.
pub(crate) fn back_off(since: Instant) {
    match since.elapsed() {
        waited if waited < BUSY => thread::yield_now(),
        waited => nap(waited),
    }
}

fn nap(waited: Duration) {
    thread::sleep((waited / 32).min(LONGEST_NAP));
}

/// Polls until `ready` says yes.
pub(crate) fn until(mut ready: impl FnMut() -> Result<bool>) -> Result<()> {
    if ready()? {
        return Ok(());
    }
    detached(|| {
        let start = Instant::now();
        let mut interrupts = Interrupts(start);
        while !ready()? {
            interrupts.check()?;
            back_off(start);
        }
        Ok(())
    })
}

/// Stays on the CPU for a short while, in the hope that `ready` says yes. Returns whether it did.
pub(crate) fn briefly(ready: impl Fn() -> bool) -> bool {
    ready()
        || detached(|| {
            let start = Instant::now();
            while start.elapsed() < BUSY {
                for _ in 0..32 {
                    if ready() {
                        return true;
                    }
                    std::hint::spin_loop();
                }
                thread::yield_now();
            }
            false
        })
}

/// Polls with naps in between, for a wait whose time on the CPU is spent. Returns false once `patience` has passed.
///
/// With `patience` it runs no signal's handler.
pub(crate) fn sleep_until(patience: Option<Duration>, mut ready: impl FnMut() -> Result<bool>) -> Result<bool> {
    detached(|| {
        let start = Instant::now();
        let mut interrupts = Interrupts(start);
        while !ready()? {
            let waited = start.elapsed();
            if patience.is_some_and(|patience| waited >= patience) {
                return Ok(false);
            }
            if patience.is_none() {
                interrupts.check()?;
            }
            nap(BUSY + waited);
        }
        Ok(true)
    })
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

fn this_threads_waker() -> Waker {
    fn make() -> Waker {
        Waker::from(Arc::new(Unpark(thread::current())))
    }
    thread_local!(static WAKER: Waker = make());
    WAKER.try_with(Waker::clone).unwrap_or_else(|_| make())
}

/// Polls `future` as `block_on` would, but keeps the interpreter's lock, and does not sleep.
pub(crate) fn poll_once<F: Future>(future: Pin<&mut F>) -> Poll<F::Output> {
    future.poll(&mut Context::from_waker(&this_threads_waker()))
}

/// Sleeps until `future` is ready, or gives `None` at the deadline.
pub(crate) fn block_on<F: Future>(mut future: Pin<&mut F>, deadline: Option<Instant>) -> Result<Option<F::Output>> {
    detached(|| {
        let longest_sleep = if interruptible() { INTERRUPT_PERIOD } else { EXIT_CHECK_PERIOD };
        let mut interrupts = Interrupts(Instant::now());
        loop {
            if let Poll::Ready(output) = poll_once(future.as_mut()) {
                return Ok(Some(output));
            }
            let left = deadline.map_or(longest_sleep, |end| end.saturating_duration_since(Instant::now()));
            if left.is_zero() {
                return Ok(None);
            }
            thread::park_timeout(left.min(longest_sleep));
            process::check()?;
            interrupts.check()?;
        }
    })
}
