//! Sends the core's warnings, and the progress of its long calls, to the logger `cushare`.
//!
//! A warning can come from a destructor or from a thread that must not wait for the GIL, so a thread of our own
//! delivers it. An exit handler joins that thread before the interpreter shuts down; later warnings are dropped.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread::{self, JoinHandle};

use cushare::ffi as sdk;
use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::{gil, interpreter};

/// How many warnings can wait for the GIL. `stats()` counts the failures behind any that are dropped.
const BACKLOG: usize = 1024;

enum Forwarder {
    NotStarted,
    Running(SyncSender<String>, JoinHandle<()>),
    Stopped,
}

static FORWARDER: Mutex<Forwarder> = Mutex::new(Forwarder::NotStarted);
/// The process that the forwarder's thread lives in, or 0. In a forked child its lock may be held for ever.
static HOME: AtomicU32 = AtomicU32::new(0);

fn at_home() -> bool {
    let here = std::process::id();
    HOME.compare_exchange(0, here, Ordering::Relaxed, Ordering::Relaxed).err().is_none_or(|home| home == here)
}

fn log(py: Python<'_>, level: &str, text: String) -> PyResult<()> {
    let logger = interpreter::call_in(py, "logging", "getLogger", ("cushare",))?;
    interpreter::call(&logger.getattr(level)?, ("%s", text)).map(drop)
}

fn deliver(text: String) {
    Python::attach(|py| {
        if let Err(error) = log(py, "warning", text) {
            error.write_unraisable(py, None);
        }
    });
}

struct ToLogging;

impl sdk::Logger for ToLogging {
    fn info(&self, text: String) -> Result<(), sdk::CallbackError> {
        gil::call_back_unchecked(|py| log(py, "info", text));
        Ok(())
    }

    fn warn(&self, text: String) -> Result<(), sdk::CallbackError> {
        if !at_home() {
            return Ok(());
        }
        let mut forwarder = FORWARDER.lock();
        if let Forwarder::NotStarted = *forwarder {
            let (sender, receiver) = sync_channel(BACKLOG);
            let thread = thread::Builder::new().name("cushare-logging".to_owned());
            let started = thread.spawn(move || receiver.into_iter().for_each(deliver));
            *forwarder = started.map_or(Forwarder::NotStarted, |thread| Forwarder::Running(sender, thread));
        }
        if let Forwarder::Running(sender, _) = &*forwarder {
            let _ = sender.try_send(text);
        }
        Ok(())
    }
}

#[pyfunction]
fn stop_logging(py: Python<'_>) {
    if !at_home() {
        return;
    }
    let forwarder = std::mem::replace(&mut *FORWARDER.lock(), Forwarder::Stopped);
    if let Forwarder::Running(sender, thread) = forwarder {
        drop(sender);
        let _ = py.detach(|| thread.join());
    }
}

pub fn install(module: &Bound<'_, PyModule>) -> PyResult<()> {
    // Exit handlers run last first. Importing `logging` before we register keeps its handlers open for us.
    module.py().import("logging")?;
    module.py().import("atexit")?.call_method1("register", (wrap_pyfunction!(stop_logging, module)?,))?;
    sdk::set_logger(Some(Arc::new(ToLogging)));
    Ok(())
}
