//! Keeps the captures of all pipelines apart from their bodies' direct runs.
//!
//! On a new shape, a compiler or an autotuner may wait for the whole device, which fails while any stream is being
//! captured. Many direct runs may go on at once, or many captures. Replays and all other calls take no part.
//!
//! No wait is endless, since one body may be waiting for another.

use crate::base::{process, wait};
use crate::error::Result;
use parking_lot::Mutex;
use std::time::{Duration, Instant};

/// A capture that waits holds new direct runs back, unless one of those that it waits for has lasted this long.
const LONG_RUN: Duration = Duration::from_millis(250);
const DIRECT_RUN_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Direct { since: Instant },
    WaitingToCapture,
    Capturing,
}

#[derive(Clone, Copy, PartialEq)]
struct Entry {
    thread: usize,
    role: Role,
}

static ENTRIES: Mutex<Vec<Entry>> = Mutex::new(Vec::new());

/// What other threads are doing.
#[derive(Default)]
struct Others {
    run_directly: bool,
    have_long_run: bool,
    wait_to_capture: bool,
    capture: bool,
}

fn others(entries: &[Entry]) -> Others {
    let mut others = Others::default();
    for entry in entries.iter().filter(|entry| entry.thread != process::thread_number()) {
        match entry.role {
            Role::Direct { since } => {
                others.run_directly = true;
                others.have_long_run |= since.elapsed() > LONG_RUN;
            }
            Role::WaitingToCapture => others.wait_to_capture = true,
            Role::Capturing => others.capture = true,
        }
    }
    others
}

/// An entry, which is removed when this is dropped.
struct Registration(Entry);

impl Registration {
    fn new(entries: &mut Vec<Entry>, role: Role) -> Self {
        let entry = Entry { thread: process::thread_number(), role };
        entries.push(entry);
        Self(entry)
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        if process::forked() {
            return;
        }
        let mut entries = ENTRIES.lock();
        if let Some(index) = entries.iter().position(|entry| *entry == self.0) {
            entries.swap_remove(index);
        }
    }
}

/// No lane begins a capture until this is dropped.
pub(crate) struct DirectRun {
    _registration: Option<Registration>,
}

impl DirectRun {
    pub(crate) fn begin() -> Result<Self> {
        let start = Instant::now();
        let mut registration = None;
        wait::until(|| {
            let mut entries = ENTRIES.lock();
            let others = others(&entries);
            let is_nested = entries.iter().any(|entry| entry.thread == process::thread_number());
            let must_wait = others.capture || (others.wait_to_capture && !others.have_long_run && !is_nested);
            if must_wait && start.elapsed() < DIRECT_RUN_PATIENCE {
                return Ok(false);
            }
            registration = Some(Registration::new(&mut entries, Role::Direct { since: Instant::now() }));
            Ok(true)
        })?;
        Ok(Self { _registration: registration })
    }
}

/// No body begins a direct run until this is dropped.
pub(crate) struct CaptureTurn {
    _registration: Registration,
}

impl CaptureTurn {
    /// Waits for short direct runs to end, and up to `patience` for long ones. There is none if they go on.
    pub(crate) fn begin(patience: Duration) -> Result<Option<Self>> {
        let start = Instant::now();
        let _waiting = Registration::new(&mut ENTRIES.lock(), Role::WaitingToCapture);
        let mut turn = None;
        wait::until(|| {
            let mut entries = ENTRIES.lock();
            let others = others(&entries);
            if others.run_directly {
                return Ok(others.have_long_run && start.elapsed() >= patience);
            }
            turn = Some(Self { _registration: Registration::new(&mut entries, Role::Capturing) });
            Ok(true)
        })?;
        Ok(turn)
    }
}
