//! What happens to a failure that has no caller to go to.
//!
//! Note [Failures in destructors]: a destructor never panics and never returns an error. A call that fails is
//! logged, counted in `stats()` and tried once more. If the context or the process is beyond use, the driver has
//! nothing left to free, and nothing is said.

use super::stats::Counter;
use crate::error::{CudaError, Result};
use log::Level;
use parking_lot::RwLock;
use std::sync::Arc;

pub(crate) type Sink = Arc<dyn Fn(Level, String) + Send + Sync>;

/// The logging of another language, if one is installed.
pub(crate) static SINK: RwLock<Option<Sink>> = RwLock::new(None);

fn write(level: Level, text: String) {
    log::log!(target: "cushare", level, "{text}");
    let sink = SINK.read().clone();
    if let Some(sink) = sink {
        sink(level, text);
    }
}

pub(crate) fn warn(text: String) {
    write(Level::Warn, text);
}

/// Reports the progress of a long call, from that call's own thread.
pub(crate) fn info(text: String) {
    write(Level::Info, text);
}

/// Logs and counts a failure that cannot be returned.
pub(crate) fn note(what: &str, error: &CudaError) {
    if !error.is_terminal() {
        Counter::DestructorErrors.add(1);
        warn(format!("while {what}: {error}"));
    }
}

/// Runs one step of a destructor. See Note [Failures in destructors].
pub(crate) fn clean_up<T>(what: &str, mut step: impl FnMut() -> Result<T>) -> Option<T> {
    for _ in 0..2 {
        match step() {
            Ok(value) => return Some(value),
            Err(error) if error.is_terminal() => break,
            Err(error) => note(what, &error),
        }
    }
    None
}
