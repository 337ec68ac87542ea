//! The threads that do a lane's work when no caller's thread may. Every pipeline shares them.
//!
//! Each task holds a lane, so there are never more than lanes. One thread always stays, so a task is run even when no
//! more can be started.

use crate::base::report;
use crate::error::{CudaError, Result};
use parking_lot::{Condvar, Mutex, MutexGuard};
use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

/// What a main thread usually has, since a body may be any library's code.
const STACK_BYTES: usize = 8 << 20;
const IDLE_LIFE: Duration = Duration::from_secs(10);

struct State {
    tasks: VecDeque<Box<dyn FnOnce() + Send>>,
    threads: usize,
    busy: usize,
}

static STATE: Mutex<State> = Mutex::new(State { tasks: VecDeque::new(), threads: 0, busy: 0 });
static TASK_ADDED: Condvar = Condvar::new();

fn spawn(state: &mut State) -> std::io::Result<()> {
    std::thread::Builder::new().name("cushare-lane".into()).stack_size(STACK_BYTES).spawn(work)?;
    state.threads += 1;
    Ok(())
}

/// Call this before `run`.
pub(crate) fn start() -> Result<()> {
    let mut state = STATE.lock();
    if state.threads > 0 {
        return Ok(());
    }
    spawn(&mut state)
        .map_err(|error| CudaError::OutOfMemory(format!("no thread could be started for the lanes: {error}")))
}

pub(crate) fn run(task: impl FnOnce() + Send + 'static) {
    let mut state = STATE.lock();
    state.tasks.push_back(Box::new(task));
    if state.busy + state.tasks.len() > state.threads {
        _ = spawn(&mut state);
    }
    drop(state);
    TASK_ADDED.notify_one();
}

fn work() {
    let mut state = STATE.lock();
    loop {
        if let Some(task) = state.tasks.pop_front() {
            state.busy += 1;
            MutexGuard::unlocked(&mut state, || {
                if catch_unwind(AssertUnwindSafe(task)).is_err() {
                    report::warn("a panic while serving requests, which have failed".into());
                }
            });
            state.busy -= 1;
        } else if TASK_ADDED.wait_for(&mut state, IDLE_LIFE).timed_out() && state.tasks.is_empty() && state.threads > 1
        {
            state.threads -= 1;
            return;
        }
    }
}
