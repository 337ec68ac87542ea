//! The locks and atomics of the model-checked types. The tests in `models` and `memory_models` use shuttle's instead.

pub(crate) use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
pub(crate) use std::sync::{Condvar, Mutex, MutexGuard};
