//! Naming what the simulator refuses, since a client shows only `CUDA_ERROR_NOT_SUPPORTED`.

use crate::codes::{Code, NOT_SUPPORTED};
use std::cell::Cell;
use std::collections::BTreeMap;
use std::io::Write;
use std::sync::{Mutex, PoisonError};

thread_local!(static LATEST: Cell<Option<&'static str>> = const { Cell::new(None) });

/// Makes `reason` the meaning of the code on this thread, and prints it if it is new.
pub(super) fn refuse(reason: String) -> Code {
    /// Each with a NUL, and never freed, as the driver's own texts are not.
    static KNOWN: Mutex<BTreeMap<String, &'static str>> = Mutex::new(BTreeMap::new());
    let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
    let text = known.entry(reason).or_insert_with_key(|reason| {
        _ = writeln!(std::io::stderr(), "cushare: {reason}");
        format!("{reason}\0").leak()
    });
    LATEST.set(Some(text));
    NOT_SUPPORTED
}

pub(super) fn unsupported(feature: &str) -> Code {
    refuse(format!("the simulator does not support {feature}"))
}

/// It ends in NUL.
pub(super) fn latest() -> Option<&'static str> {
    LATEST.get()
}
